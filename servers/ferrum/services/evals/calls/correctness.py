"""Whether the calls that were made are those that were expected."""

from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from ferrum.client import InvalidArgumentError
from ferrum.services.evals.calls.call import Call

MODES = ("exact", "ordered", "unordered", "subset", "superset")

_Pairs = list[tuple[int, int]]


@dataclass(frozen=True)
class Correctness:
    matches: bool
    score: float
    recall: float
    missing: list[int]
    unexpected: list[int]
    """Like `missing`, numbered from 1."""


def correctness(
    expected: Sequence[Call],
    made: Sequence[Call],
    mode: str = "ordered",
    *,
    arguments: bool = False,
    ignore_repeats: bool = False,
) -> Correctness:
    if mode not in MODES:
        raise InvalidArgumentError(
            f"there is no mode {mode!r}; use {', '.join(MODES)}", field="mode"
        )
    numbers = _firsts(made) if ignore_repeats else range(len(made))
    wanted = [call.identity if arguments else call.tool for call in expected]
    got = [made[at].identity if arguments else made[at].tool for at in numbers]
    common = _in_any_order(wanted, got)
    pairs = _in_order(wanted, got) if mode in ("exact", "ordered") else common

    def of_the_expected(found: _Pairs) -> float:
        return len(found) / len(wanted) if wanted else float(not got)

    match mode:
        case "exact":
            score = float(wanted == got)
        case "ordered":
            score = of_the_expected(pairs)
        case _:
            sizes = {"subset": len(got), "superset": len(wanted)}
            size = sizes.get(mode, max(sizes.values()))
            score = len(pairs) / size if size else 1.0
    return Correctness(
        matches=score == 1,
        score=score,
        recall=of_the_expected(common),
        missing=sorted({at + 1 for at in range(len(wanted))} - {at + 1 for at, _ in pairs}),
        unexpected=sorted({at + 1 for at in numbers} - {numbers[at] + 1 for _, at in pairs}),
    )


def _firsts(calls: Sequence[Call]) -> list[int]:
    firsts: dict[Hashable, int] = {}
    for at, call in enumerate(calls):
        firsts.setdefault(call.identity, at)
    return list(firsts.values())


def _in_any_order(wanted: Sequence[Hashable], got: Sequence[Hashable]) -> _Pairs:
    places: defaultdict[Hashable, deque[int]] = defaultdict(deque)
    for at, key in enumerate(got):
        places[key].append(at)
    return [(at, places[key].popleft()) for at, key in enumerate(wanted) if places[key]]


def _in_order(wanted: Sequence[Hashable], got: Sequence[Hashable]) -> _Pairs:
    """A longest common subsequence; of several, the one that pairs the earliest calls."""
    longest = [[0] * (len(got) + 1) for _ in range(len(wanted) + 1)]
    for i in reversed(range(len(wanted))):
        row, below = longest[i], longest[i + 1]
        for j in reversed(range(len(got))):
            row[j] = below[j + 1] + 1 if wanted[i] == got[j] else max(below[j], row[j + 1])
    pairs, i, j = [], 0, 0
    while i < len(wanted) and j < len(got):
        if wanted[i] == got[j]:
            pairs.append((i, j))
            i, j = i + 1, j + 1
        elif longest[i][j + 1] >= longest[i + 1][j]:
            j += 1
        else:
            i += 1
    return pairs
