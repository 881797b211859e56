"""Text that comes from models, tests and tools, made fit to be stored or shown."""

import re


def storable(text: str) -> str:
    """Without NUL, which PostgreSQL's text can't hold, or surrogates, which protobuf's can't."""
    return text.replace("\0", "").encode(errors="replace").decode()


def in_one_line(text: str, width: int) -> str:
    """Its first `width` characters, with a mark if there were more."""
    start = " ".join(text[:width].split())
    return f"{start}…" if len(text) > width else start


def fenced(text: str, language: str = "") -> str:
    """A Markdown code block that nothing in the text can close."""
    fence = "`" + max(["``", *re.findall("`+", text)], key=len)
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def gigabytes(size: int) -> str:
    return f"{size / 1e9:.2f} GB"
