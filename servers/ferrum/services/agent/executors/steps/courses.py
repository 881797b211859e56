"""What to ask for next, and from which version of the code."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import cycle
from typing import Protocol

from ferrum.api.coding.v1.testing_pb2 import TEST_OUTCOME_ERROR, TestResult
from ferrum.services.agent.executors.steps import prompts


@dataclass(frozen=True)
class Version:
    texts: Mapping[str, str]
    failures: Sequence[TestResult]
    passes: bool = False
    """The task's tests pass, and `failures` are other tests, or the verifier's objections."""


@dataclass(frozen=True, kw_only=True)
class Step:
    start: Version
    afresh: bool = False
    """Hide the function's body."""
    reasoned: bool = False
    seed: int = 0
    cases: Sequence[str] = ()
    """Assertions that other versions have failed."""


class Course(Protocol):
    replies: int
    """The most that an attempt may take."""
    tests_itself: bool
    """Whether an attempt goes on after a version that fails the task's tests."""

    def add(self, version: Version) -> None: ...

    def next(self, *, rewritable: bool) -> Step: ...


class Revision:
    """For a strong model, whose replies are dear, and which can mend its own last version."""

    replies = 2
    tests_itself = False

    def __init__(self, start: Version) -> None:
        self._latest = start
        self._asked_about = ""
        self._afresh = False

    def add(self, version: Version) -> None:
        self._latest = version

    def next(self, *, rewritable: bool) -> Step:
        first = self._latest.failures[0]
        gist = prompts.without_addresses(f"{first.id}: {first.message}")
        self._afresh = rewritable and gist == self._asked_about and not self._afresh
        self._asked_about = gist
        return Step(start=self._latest, afresh=self._afresh)


class _Move(Enum):
    FIX = auto()
    DIAGNOSE = auto()
    REWRITE = auto()
    PLAN = auto()
    REPAIR = auto()


_MOVES = (
    *(_Move.FIX, _Move.REWRITE, _Move.DIAGNOSE, _Move.REWRITE),
    *(_Move.REPAIR, _Move.PLAN, _Move.FIX, _Move.REWRITE),
    *(_Move.DIAGNOSE, _Move.PLAN, _Move.REPAIR, _Move.REWRITE),
)
_MAX_CASES = 4


class Search:
    """For a small model, which seldom mends its own mistake but often avoids it when asked anew.

    So most steps start from the best version, whose prompt is also the one in the prefix cache.
    """

    replies = 4
    tests_itself = True

    def __init__(self, start: Version) -> None:
        self._best = self._latest = start
        self._moves = cycle(_MOVES)
        self._asked: Counter[_Move] = Counter()
        self._cases: dict[str, None] = {}

    def add(self, version: Version) -> None:
        self._latest = version
        self._cases |= dict.fromkeys(prompts.assertions(version.failures))
        if _distance(version) < _distance(self._best):
            self._best, self._moves = version, cycle(_MOVES)

    def next(self, *, rewritable: bool) -> Step:
        move = next(self._moves)
        if not rewritable:
            move = {_Move.REWRITE: _Move.REPAIR, _Move.PLAN: _Move.DIAGNOSE}.get(move, move)
        start = self._latest if move is _Move.REPAIR else self._best
        shown = prompts.assertions(start.failures)
        # The first prompt of each kind gets the likeliest reply, and later ones a sample.
        seed = self._asked.total() if self._asked[move] or move is _Move.REPAIR else 0
        self._asked[move] += 1
        return Step(
            start=start,
            afresh=move in (_Move.REWRITE, _Move.PLAN),
            reasoned=move in (_Move.DIAGNOSE, _Move.PLAN),
            seed=seed,
            cases=[case for case in self._cases if case not in shown][:_MAX_CASES],
        )


def _distance(version: Version) -> tuple[bool, int]:
    """One error can stand for a whole file of tests that couldn't be loaded."""
    failures = version.failures
    return any(test.outcome == TEST_OUTCOME_ERROR for test in failures), len(failures)
