"""Notices an agent that goes round in circles."""

import hashlib
import re
from dataclasses import dataclass, field

from ferrum.services.agent.texts import in_one_line

_LONGEST_CYCLE = 5
_SHORT_RESULT = 500

# What differs between two runs of the same thing. Other numbers may be progress, so they stay.
_INCIDENTAL = re.compile(
    r"""
    \b(?:seconds|duration|elapsed|time|pid|(?:job|chunk|request|run)[ _]?id)\w{0,12}
        \\?"?[ ]?[:=][ ]?\\?"?[\w.-]+                          # "seconds": 0.31, Chunk ID: 9f2c
    | \b(?:\d{1,4}m)?\d{1,9}(?:\.\d{1,9})?[ ]?(?:[mµn]?s|secs?|seconds?)\b       # in 0.31s
    | (?:\d{4}-\d\d-\d\d[T ])?\d\d?:\d\d:\d\d(?:[.,]\d+)?                        # a time of day
    | \b0x[0-9a-f]{6,}                                                           # an address
    | \b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b
    | \b(?=\d*[a-f])[0-9a-f]{12,}\b | \bjob-\w+
    | \bpytest-\d+ | \btmp[\w.]{6,11}\b                                          # a scratch folder
    """,
    re.IGNORECASE | re.VERBOSE,
)
_WAITS = re.compile(r"\bsleep\W{1,4}\d|^\W*(?:\w*(?:wait|poll)|get_job|\w+Output|write_stdin)\b")
_UNFINISHED = re.compile(r"\b(?:running|pending|queued|in.progress)\b", re.IGNORECASE)


@dataclass(frozen=True)
class _Step:
    digest: bytes
    action: str = field(compare=False)
    polls: bool = field(compare=False)


class Repetition:
    """Only steps in a row count, so tests may be run again and again between different edits.

    Args:
        same: How often one action may give one result.
        errors: How often one action may give one error.
        alternation: How many steps two actions may take turns. A longer cycle has as many rounds.
        polls: The rounds, instead, where a step sleeps, waits or hears that work is still running.
    """

    def __init__(
        self, *, same: int = 4, errors: int = 3, alternation: int = 6, polls: int = 60
    ) -> None:
        self._same, self._errors, self._alternation, self._polls = same, errors, alternation, polls
        self._recent: list[_Step] = []
        self._runs = dict.fromkeys(range(1, _LONGEST_CYCLE + 1), 0)
        """For each length of cycle, how many of the last steps repeat the one that far back."""

    def see(self, action: str, result: str, *, failed: bool) -> str:
        """Take note of a step. Once the agent is looping, and while it is, describe the loop."""
        step = _step(action, result, failed)
        for length, run in self._runs.items():
            repeats = length <= len(self._recent) and self._recent[-length] == step
            self._runs[length] = run + 1 if repeats else 0
        self._recent = [*self._recent, step][-_LONGEST_CYCLE:]
        return next(filter(None, (self._loop(length, failed) for length in self._runs)), "")

    def _loop(self, length: int, failed: bool) -> str:
        cycle, steps = self._recent[-length:], length + self._runs[length]
        if steps == length or (length > 1 and len(set(cycle)) == 1):
            return ""
        if any(step.polls for step in cycle):
            allowed = self._polls * length
        elif length == 1:
            allowed = self._errors if failed else self._same
        else:
            allowed = self._alternation * length // 2
        if steps < allowed:
            return ""
        actions = "; ".join(step.action for step in cycle)
        if length == 1:
            return f"the same {'error' if failed else 'result'} {steps} times in a row: {actions}"
        return f"the same {length} actions and results in turn, for {steps} steps: {actions}"


def _step(action: str, result: str, failed: bool) -> _Step:
    essence = ascii((action, _INCIDENTAL.sub("", result), failed))
    unfinished = not failed and len(result) <= _SHORT_RESULT and _UNFINISHED.search(result)
    return _Step(
        digest=hashlib.sha256(essence.encode()).digest(),
        action=in_one_line(action, 100),
        polls=bool(unfinished or _WAITS.search(action)),
    )
