"""What a test command said of itself, in the same form for every framework."""

from dataclasses import dataclass, field

from ferrum.api.coding.v1 import testing_pb2 as pb

FAILING = (pb.TEST_OUTCOME_FAILED, pb.TEST_OUTCOME_ERROR)


@dataclass
class Report:
    framework: str
    results: list[pb.TestResult] = field(default_factory=list)
    broken: str = ""
    """Why the results can't be relied on, whatever they are."""
    incomplete: str = ""
    """What is missing from the results. A failure among them would explain that."""
    hung: bool = False
    """A test wouldn't stop at its time limit, and took the run with it."""
    patches: list[str] = field(default_factory=list)


def printable(text: str) -> str:
    """Text that a message can hold, which a lone surrogate can't be part of."""
    return text.encode(errors="replace").decode()
