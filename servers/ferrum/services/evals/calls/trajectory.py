"""How well an agent worked, whatever came of it."""

import re
from collections.abc import Hashable, Sequence
from statistics import fmean

from ferrum.services.evals.calls.acts import Act, is_outside, is_test_path
from ferrum.services.evals.calls.call import Call

_SCRATCH = re.compile(r"/(dev|tmp)/[^/]*|(.*/)?(__pycache__|\.\w+_cache)(/.*)?|.*\.log")


def parts_of(
    calls: Sequence[Call], acts: Sequence[Sequence[Act]], folder: str = "", par: int | None = None
) -> dict[str, float]:
    """Those that apply, each from 0 to 1."""
    if not calls:
        return {}
    parts = _testing(calls, acts, folder)
    # A test run that fails is how test-first work begins.
    if others := [c for c, own in zip(calls, acts, strict=True) if not any(a.tests for a in own)]:
        parts["no_failures"] = fmean(not call.failed for call in others)
    parts["no_repeats"] = 1 - _repeats(calls, acts, folder) / len(calls)
    if par:
        parts["efficiency"] = min(1.0, par / len(calls))
    return parts


def score_of(parts: dict[str, float]) -> float | None:
    return fmean(parts.values()) if parts else None


def _testing(calls: Sequence[Call], acts: Sequence[Sequence[Act]], folder: str) -> dict[str, float]:
    parts: dict[str, float] = {}
    tested = False
    for call, own in zip(calls, acts, strict=True):
        for act in own:
            edited = _edited(call, act, folder)
            if not all(map(is_test_path, edited)):
                parts.setdefault("tested_before", float(tested))
            if edited or (act.tests and "tested_after" in parts):
                parts["tested_after"] = float(act.tests)
            tested = tested or act.tests
    return parts


def _repeats(calls: Sequence[Call], acts: Sequence[Sequence[Act]], folder: str) -> int:
    seen: set[Hashable] = set()
    repeats = 0
    for call, own in zip(calls, acts, strict=True):
        if (identity := call.identity) in seen:
            repeats += 1
        elif any(_edited(call, act, folder) for act in own):
            seen.clear()
        seen.add(identity)
    return repeats


def _edited(call: Call, act: Act, folder: str) -> list[str]:
    """A shell line that fails may have edited first, but a tool that fails has not."""
    if call.failed and not act.command:
        return []
    return [
        path for path in act.edits if not (is_outside(path, folder) or _SCRATCH.fullmatch(path))
    ]
