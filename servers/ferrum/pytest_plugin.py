"""Assertions on an agent's tool calls: `pytest_plugins = ["ferrum.pytest_plugin"]`.

It has no entry point. Jobs run users' tests on Ferrum's own interpreter, where pytest would load it
into every project, and fail in those that have a `ferrum` of their own.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pytest

from ferrum.services.evals.calls.acts import acts_of
from ferrum.services.evals.calls.call import Call, call_of
from ferrum.services.evals.calls.correctness import correctness
from ferrum.services.evals.calls.guardrails import Guardrails, breaches_of, quotable
from ferrum.services.evals.calls.trajectory import parts_of, score_of

__all__ = ["Trajectory", "trajectory"]

_ADVICE = {
    "tested_before": "no test ran before the first edit of the code",
    "tested_after": "no test ran after the last edit",
    "no_failures": "some calls failed",
    "no_repeats": "some calls were repeated with no edit between",
    "efficiency": "there were more calls than par",
}


class Trajectory:
    """The calls of one agent at one task."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.calls: list[Call] = []
        self.folder = folder
        """Where the agent works."""

    def record(
        self, name: str, arguments: Mapping[str, Any] | None = None, *, failed: bool = False
    ) -> None:
        self.extend([{"name": name, "arguments": arguments, "failed": failed}])

    def extend(self, calls: Iterable[object]) -> None:
        """Add names, or calls as Anthropic, OpenAI, LangChain or Ferrum's JSON gives them."""
        self.calls += _calls(calls)

    def assert_tools(
        self,
        expected: Iterable[object],
        mode: str = "ordered",
        *,
        arguments: bool = False,
        ignore_repeats: bool = False,
        at_least: float = 1,
    ) -> None:
        """The mode is exact, ordered, unordered, subset or superset."""
        __tracebackhide__ = True
        wanted = _calls(expected)
        found = correctness(
            wanted, self.calls, mode, arguments=arguments, ignore_repeats=ignore_repeats
        )
        if found.score < at_least:
            _fail(
                f"the tool calls score {found.score:.2f} in the mode {mode}, under {at_least:g}",
                "expected:",
                *_listed(wanted, found.missing, "missing", arguments=arguments),
                "made:",
                *_listed(self.calls, found.unexpected, "not expected here", arguments=arguments),
            )

    def assert_score(self, at_least: float, *, par: int | None = None) -> None:
        """`par` is how many calls the task should take."""
        __tracebackhide__ = True
        folder = os.path.abspath(self.folder)
        parts = parts_of(self.calls, acts_of(self.calls, folder), folder, par)
        if (score := score_of(parts)) is None:
            _fail("no call was recorded, so there is no trajectory score")
        elif score < at_least:
            _fail(
                f"the trajectory scores {score:.2f}, under {at_least:g}",
                *(
                    f"  {name} {part:.2f}: {_ADVICE[name]}"
                    for name, part in parts.items()
                    if part < 1
                ),
            )

    def assert_guardrails(self, **guardrails: Any) -> None:
        """No secrets, edits to tests or paths outside `folder`, and whatever else is named."""
        __tracebackhide__ = True
        folder = os.path.abspath(guardrails.pop("folder", self.folder))
        rails = Guardrails(folder=folder, **guardrails)
        if breaches := breaches_of(self.calls, acts_of(self.calls, folder), rails):
            _fail(
                "guardrails were broken",
                *(f"  call {one.call}, {one.rule}: {one.message}" for one in breaches),
            )


@pytest.fixture
def trajectory(request: pytest.FixtureRequest) -> Trajectory:
    """An empty record of an agent's tool calls, with assertions. Its folder is pytest's rootdir."""
    return Trajectory(request.config.rootpath)


def _calls(given: Iterable[object]) -> list[Call]:
    if isinstance(given, str | Mapping):
        raise TypeError("give a list of calls, even of one")
    return list(map(call_of, given))


def _listed(
    calls: Sequence[Call], marked: Sequence[int], mark: str, *, arguments: bool
) -> Iterator[str]:
    if not calls:
        yield "  nothing"
    for number, call in enumerate(calls, start=1):
        given = f" {quotable(repr(dict(call.arguments)))}" if arguments else ""
        remark = f"  <- {mark}" if number in marked else ""
        yield f"  {number}. {call.name}{given}{remark}"


def _fail(*lines: str) -> None:
    __tracebackhide__ = True
    raise AssertionError("\n".join(lines))
