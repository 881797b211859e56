"""Runs the tests of a tree, within time limits that follow from the baseline."""

import copy
from collections.abc import Collection, Sequence
from typing import Self

from ferrum.api.coding.v1 import testing_pb2 as pb
from ferrum.client import Ferrum, InvalidArgumentError, NotFoundError, PreconditionError
from ferrum.services.agent.frozen import is_under
from ferrum.services.agent.verify.baselines import Baselines
from ferrum.services.agent.verify.outcomes import Outcomes
from ferrum.services.agent.verify.trees import Tree, Trees

FIRST_SUITE_SECONDS = 3600
FIRST_TEST_SECONDS = 60
TAKES_IDS = ("pytest", "unittest", "node", "jest", "vitest", "mocha", "go", "packages")
"""The frameworks that can run single tests. Any other runs whole."""

_MAX_NAMED = 500


class Suite:
    def __init__(self, ferrum: Ferrum, trees: Trees, baselines: Baselines) -> None:
        self.jobs: list[str] = []
        """The job behind each answer so far."""
        self._ferrum, self._trees, self._baselines = ferrum, trees, baselines
        self._suite_seconds: float = FIRST_SUITE_SECONDS
        self._test_seconds: float = FIRST_TEST_SECONDS
        self._takes_ids = False
        self._runs: dict[tuple[str, ...], Outcomes] = {}

    def through(self, ferrum: Ferrum) -> Self:
        other = copy.copy(self)
        other._ferrum = ferrum
        return other

    async def baseline(self, tree: Tree, tests: Sequence[str] = ()) -> Outcomes:
        """Like `whole`, but an earlier verification's run will do, and it sets the time limits."""
        if (tree.id,) not in self._runs and (cached := self._baselines.get(tree.id)):
            self._runs[tree.id,] = Outcomes(cached)
            self._takes_ids = cached.framework in TAKES_IDS
        outcomes = await self.whole(tree, tests)
        times = [test.seconds for test in outcomes.tests.values() if not test.timed_out]
        if outcomes.complete and times:
            self._suite_seconds = min(300 + 5 * outcomes.run.seconds, 86400)
            self._test_seconds = min(30 + 5 * max(times), 86400)
        return outcomes

    async def whole(self, tree: Tree, tests: Sequence[str] = ()) -> Outcomes:
        """The suite, run once for each tree, and any of `tests` that it leaves out."""
        outcomes = await self.once(tree)
        left_out = [name for name in tests if not outcomes.named([name]) and _has(tree, name)]
        if left_out and self._takes_ids:
            return outcomes.joined(await self.once(tree, *left_out))
        return outcomes

    async def run(self, tree: Tree, only: Collection[str] = ()) -> Outcomes:
        """At least the tests `only`, or all. If they can't be started, the outcome says so."""
        await self._trees.check_out(tree)
        named = [name for name in only if _has(tree, name)]
        if len(named) > _MAX_NAMED:
            named = list({id.partition("::")[0] for id in named})
        try:
            run = await self._ferrum.coding.run_tests(
                paths=named if self._takes_ids and len(named) <= _MAX_NAMED else (),
                all_results=True,
                timeout_seconds=self._suite_seconds,
                per_test_timeout_seconds=self._test_seconds,
            )
        except (InvalidArgumentError, NotFoundError, PreconditionError) as error:
            if isinstance(error, PreconditionError) and not self.jobs:
                raise
            return Outcomes(pb.RunTestsResponse(status=pb.TEST_STATUS_ERROR, message=str(error)))
        self.jobs.append(run.job_id)
        self._takes_ids = run.framework in TAKES_IDS
        return Outcomes(run)

    async def once(self, tree: Tree, *only: str) -> Outcomes:
        """Like `run`, but a tree's earlier run of the same tests will do."""
        if outcomes := self._runs.get((tree.id, *only)):
            self.jobs.append(outcomes.run.job_id)
            return outcomes
        outcomes = self._runs[tree.id, *only] = await self.run(tree, only)
        if outcomes.complete and not only:
            self._baselines.put(tree.id, outcomes.run)
        return outcomes


def _has(tree: Tree, name: str) -> bool:
    return name.partition("::")[0] in tree.files or any(is_under(path, name) for path in tree.files)
