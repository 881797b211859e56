"""A whole plan in memory, while it is made or amended: the rules of its shape."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import islice

from ferrum.client import InvalidArgumentError, LimitExceededError, PreconditionError
from ferrum.services.graph.plans.records import NewStep, StepStatus
from ferrum.services.graph.plans.tables import StepRow

MAX_STEPS = 50_000
MAX_DEPENDENCIES = 200_000
_SHOWN_OF_CYCLE = 20
_SEARCHED_FOR_HINT = 1000

_UNBEGUN = (StepStatus.WAITING, StepStatus.READY, StepStatus.BLOCKED)
_STOPPED = (StepStatus.FAILED, StepStatus.CANCELLED)
_REMEDIES: dict[str, str] = {
    StepStatus.DONE: "add a new step instead",
    StepStatus.FAILED: "retry it in the same amendment",
    StepStatus.CLAIMED: "wait for it, or cancel it first",
}


@dataclass(frozen=True)
class Amendment:
    retry: Sequence[str]
    remove: Sequence[str]
    add: Sequence[NewStep]
    unlink: Mapping[str, Sequence[str]]
    link: Mapping[str, Sequence[str]]
    retitle: Mapping[str, str]
    cancel: Sequence[str]


@dataclass
class Outline:
    steps: dict[str, StepRow] = field(default_factory=dict)
    after: dict[str, list[str]] = field(default_factory=dict)
    """For every step, those that it depends on."""

    def add(self, steps: Sequence[NewStep]) -> None:
        first = max((step.position for step in self.steps.values()), default=0) + 1
        for position, step in enumerate(steps, first):
            if step.key in self.steps:
                raise InvalidArgumentError(f"two steps have the key {step.key!r}; rename one")
            self.steps[step.key] = StepRow(0, step.key, step.title, position)
            self.after[step.key] = list(step.after)

    def amend(self, amendment: Amendment) -> None:
        for key in amendment.retry:
            self._retry(key)
        self._remove(amendment.remove)
        self.add(amendment.add)
        for key, after in amendment.unlink.items():
            self._unlink(key, after)
        for key, after in amendment.link.items():
            self._link(key, after)
        for key, title in amendment.retitle.items():
            self._retitle(key, title)
        for key in amendment.cancel:
            self._cancel(key)

    def settle(self) -> None:
        """Check the whole, and work out which steps are ready, waiting and blocked."""
        _within(len(self.steps), MAX_STEPS, "steps")
        _within(sum(map(len, self.after.values())), MAX_DEPENDENCIES, "dependencies")
        for key in self._in_order():
            before = [self.steps[other] for other in self.after[key]]
            step = self.steps[key]._replace(unmet=sum(s.status != StepStatus.DONE for s in before))
            if step.status in _UNBEGUN:
                causes = (s.key if s.status in _STOPPED else s.blocked_by for s in before)
                if cause := next(filter(None, causes), ""):
                    step = step._replace(status=StepStatus.BLOCKED, blocked_by=cause)
                else:
                    step = step.moved(StepStatus.WAITING if step.unmet else StepStatus.READY)
            self.steps[key] = step

    def _retry(self, key: str) -> None:
        step = self._find(key)
        if step.status not in _STOPPED:
            raise PreconditionError(
                f"step {key!r} is {step.status}; only a failed or cancelled step can be retried"
            )
        self.steps[key] = step.moved(StepStatus.WAITING)

    def _remove(self, keys: Iterable[str]) -> None:
        gone = set()
        for key in keys:
            if self._find(key).attempts:
                raise PreconditionError(
                    f"step {key!r} has been worked on, so it stays on record; "
                    "cancel it, or remove the dependencies on it"
                )
            gone.add(key)
        self.steps = {key: step for key, step in self.steps.items() if key not in gone}
        self.after = {key: [k for k in self.after[key] if k not in gone] for key in self.steps}

    def _link(self, key: str, after: Sequence[str]) -> None:
        self._require(key, "be given dependencies", StepStatus.CANCELLED)
        self.after[key] = list(dict.fromkeys([*self.after[key], *after]))

    def _unlink(self, key: str, after: Sequence[str]) -> None:
        self._require(key, "lose dependencies", StepStatus.CANCELLED)
        kept = dict.fromkeys(self.after[key])
        for other in after:
            if other not in kept:
                raise InvalidArgumentError(f"step {key!r} doesn't depend on {other!r}")
            del kept[other]
        self.after[key] = list(kept)

    def _retitle(self, key: str, title: str) -> None:
        step = self._require(key, "be retitled", StepStatus.CANCELLED, StepStatus.CLAIMED)
        self.steps[key] = step._replace(title=title)

    def _cancel(self, key: str) -> None:
        step = self._require(key, "be cancelled", StepStatus.CANCELLED, StepStatus.CLAIMED)
        self.steps[key] = step.moved(StepStatus.CANCELLED)

    def _in_order(self) -> list[str]:
        for key, after in self.after.items():
            for other in after:
                if other not in self.steps:
                    raise InvalidArgumentError(
                        f"step {key!r} comes after {other!r}, which is no step's key"
                        + self._hint(other)
                    )
        try:
            return list(TopologicalSorter(self.after).static_order())
        except CycleError as error:
            cycle = [repr(key) for key in reversed(error.args[1])]
            if len(cycle) > _SHOWN_OF_CYCLE + 2:
                cycle[_SHOWN_OF_CYCLE:-1] = [f"{len(cycle) - _SHOWN_OF_CYCLE - 1:,} more"]
            raise InvalidArgumentError(
                f"the steps form a cycle: {' after '.join(cycle)}; drop one of these dependencies"
            ) from None

    def _require(self, key: str, change: str, *also_allowed: StepStatus) -> StepRow:
        step = self._find(key)
        if step.status not in (*_UNBEGUN, *also_allowed):
            raise PreconditionError(
                f"step {key!r} is {step.status}, so it can't {change}; {_REMEDIES[step.status]}"
            )
        return step

    def _find(self, key: str) -> StepRow:
        if key not in self.steps:
            raise InvalidArgumentError(f"the plan has no step {key!r}{self._hint(key)}")
        return self.steps[key]

    def _hint(self, key: str) -> str:
        close = difflib.get_close_matches(key, islice(self.steps, _SEARCHED_FOR_HINT), n=1)
        return f" (did you mean {close[0]!r}?)" if close else ""


def _within(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise LimitExceededError(
            f"the plan would have {count:,} {what}, and the limit is {limit:,}; split it"
        )
