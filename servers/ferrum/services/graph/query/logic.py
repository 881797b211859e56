"""Three-valued logic over many outcomes. Each stops reading once the answer is certain."""

from collections.abc import Iterable

Truth = bool | None


def all_of(outcomes: Iterable[Truth]) -> Truth:
    return _decided_by(False, outcomes)


def any_of(outcomes: Iterable[Truth]) -> Truth:
    return _decided_by(True, outcomes)


def negated(outcome: Truth) -> Truth:
    return None if outcome is None else not outcome


def _decided_by(decisive: bool, outcomes: Iterable[Truth]) -> Truth:
    verdict: Truth = not decisive
    for outcome in outcomes:
        if outcome is decisive:
            return decisive
        if outcome is None:
            verdict = None
    return verdict


def _one_of(outcomes: Iterable[Truth]) -> Truth:
    found = unknown = False
    for outcome in outcomes:
        if outcome and found:
            return False
        found, unknown = found or bool(outcome), unknown or outcome is None
    return None if unknown else found


QUANTIFIERS = {
    "all": all_of,
    "any": any_of,
    "none": lambda outcomes: negated(any_of(outcomes)),
    "single": _one_of,
}
