"""What checks report. It holds no node, so that trees can be let go as the files pass."""

from dataclasses import dataclass
from typing import NamedTuple

from tree_sitter import Node

from ferrum.services.review.engine.rules import Severity
from ferrum.services.review.engine.source import Source


class Place(NamedTuple):
    """Lines count from 1, and `start` and `end` are offsets in bytes."""

    path: str
    line: int
    end_line: int
    start: int
    end: int


class Step(NamedTuple):
    place: Place
    note: str


@dataclass(frozen=True)
class Hit:
    rule: str
    place: Place
    message: str
    """It may name what the code names, but never quotes a literal."""
    severity: Severity | None = None
    """If not the rule's."""
    flow: tuple[Step, ...] = ()
    secret: bool = False
    """The text at its place is never to be shown."""


class Problem(NamedTuple):
    path: str
    line: int
    message: str


def place_of(source: Source, node: Node) -> Place:
    return Place(source.path, node.start_point[0] + 1, node.end_point[0] + 1, *node.byte_range)
