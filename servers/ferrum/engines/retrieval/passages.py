"""What goes into a corpus, and what comes out."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class Passage:
    scope: str
    """Each scope is an index of its own, so one's words don't shift another's ranking."""
    text: str
    heading: str = ""
    """Searched with the text: a title, a path, tags."""
    thread: str = ""
    """Passages of one scope and thread are neighbours, in the order in which they were added."""
    occurred_at: datetime | None = None


@dataclass(frozen=True)
class Prepared:
    passage: Passage
    vector: bytes | None
    """None while the model isn't there."""


@dataclass(frozen=True)
class Hit:
    id: int
    score: float
    """From 0 to 1. It compares only with the others of its search."""
    similarity: float | None
    """The cosine between the passage and the query."""
    coverage: float
    """The share of the query's weight that the passage's own words match."""


@dataclass(frozen=True)
class Found:
    hits: list[Hit]
    mode: str
    """`hybrid`, or `lexical` without the model."""
    note: str = ""
    """Why the search is lexical, or isn't wholly hybrid yet."""


def whole_text(heading: str, text: str) -> str:
    return f"{heading}\n{text}" if heading else text
