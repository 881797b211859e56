"""Tells a test that the change broke from one that fails now and then."""

from collections.abc import Iterable

from ferrum.services.agent.verify.outcomes import Outcomes, State
from ferrum.services.agent.verify.suite import Suite
from ferrum.services.agent.verify.trees import Tree

RERUNS = 3
MAX_FLAKY = 20
"""More failures than this at once aren't chance."""


async def flaky_among(
    ids: Iterable[str], failed: Outcomes, tree: Tree, base: Tree, suite: Suite
) -> set[str]:
    """Of tests that passed on `base` and then failed on `tree`."""
    results = {id: failed.tests.get(id) for id in ids}
    suspects = {id for id, test in results.items() if test and not test.timed_out}
    if not suspects or len(suspects) > MAX_FLAKY:
        return set()
    alone = await _ever(State.PASSED, suspects, tree, suite, suspects)
    # A test that passes only when it is alone is broken by what an earlier test leaves behind.
    flaky = await _ever(State.PASSED, alone, tree, suite, ())
    # One that needs the others would fail alone on the base too, so the whole suite has its say.
    on_base = await _ever(State.FAILED, suspects - alone, base, suite, suspects - alone)
    if on_base:
        flaky |= await _ever(State.FAILED, on_base, base, suite, ())
        flaky |= await _ever(State.PASSED, on_base - flaky, tree, suite, ())
    return flaky


async def _ever(
    state: State, ids: set[str], tree: Tree, suite: Suite, scope: Iterable[str]
) -> set[str]:
    seen: set[str] = set()
    for _ in range(RERUNS):
        if seen == ids:
            break
        outcomes = await suite.run(tree, sorted(scope))
        seen |= {id for id in ids if outcomes.state(id) is state}
    return seen
