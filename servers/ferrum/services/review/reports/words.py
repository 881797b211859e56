"""What the forms of the report say alike."""

from ferrum.api.review.v1 import review_pb2 as pb


def severity_name(severity: pb.Severity.ValueType) -> str:
    return pb.Severity.Name(severity).removeprefix("SEVERITY_").lower()


def category_name(category: pb.Category.ValueType) -> str:
    return pb.Category.Name(category).removeprefix("CATEGORY_").lower()


def category_named(name: str) -> pb.Category.ValueType:
    return pb.Category.Value(f"CATEGORY_{name.upper()}")


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def place(where: pb.Finding | pb.Step | pb.Problem) -> str:
    return f"{where.path}:{where.line}" if where.line else where.path


def plain(words: str) -> str:
    """Without what would move a terminal's cursor, or turn the order of the letters."""
    return "".join(one if one.isprintable() else " " for one in words.expandtabs(4))


def whose(opinion: pb.Opinion) -> str:
    return f"A model's opinion ({opinion.model}), which rates it {severity_name(opinion.severity)}"
