"""Runs the tests of a tree, within time limits that follow from the baseline."""

from collections.abc import Collection

from ferrum.api.coding.v1 import testing_pb2 as pb
from ferrum.client import Ferrum, InvalidArgumentError, NotFoundError, PreconditionError
from ferrum.services.agent.verify.baselines import Baselines
from ferrum.services.agent.verify.outcomes import Outcomes
from ferrum.services.agent.verify.trees import Tree, Trees

FIRST_SUITE_SECONDS = 3600
FIRST_TEST_SECONDS = 60

_MAX_NAMED = 500


class Suite:
    def __init__(self, ferrum: Ferrum, trees: Trees, baselines: Baselines) -> None:
        self.jobs: list[str] = []
        self._ferrum, self._trees, self._baselines = ferrum, trees, baselines
        self._suite_seconds: float = FIRST_SUITE_SECONDS
        self._test_seconds: float = FIRST_TEST_SECONDS
        self._takes_ids = False

    async def baseline(self, tree: Tree) -> Outcomes:
        if cached := self._baselines.get(tree.id):
            outcomes = Outcomes(cached)
            self.jobs.append(cached.job_id)
        else:
            outcomes = await self.run(tree)
            self.remember(tree, outcomes)
        times = [test.seconds for test in outcomes.tests.values() if not test.timed_out]
        if outcomes.complete and times:
            self._suite_seconds = min(300 + 5 * outcomes.run.seconds, 86400)
            self._test_seconds = min(30 + 5 * max(times), 86400)
        return outcomes

    def remember(self, tree: Tree, outcomes: Outcomes) -> None:
        if outcomes.complete:
            self._baselines.put(tree.id, outcomes.run)

    async def run(self, tree: Tree, only: Collection[str] = ()) -> Outcomes:
        """At least the tests `only`, or all. If they can't be started, the outcome says so."""
        await self._trees.check_out(tree)
        named = [id for id in only if id.partition("::")[0] in tree.files]
        if len(named) > _MAX_NAMED:
            named = list({id.partition("::")[0] for id in named})
        try:
            run = await self._ferrum.coding.run_tests(
                paths=named if self._takes_ids and len(named) <= _MAX_NAMED else (),
                all_results=True,
                timeout_seconds=self._suite_seconds,
                per_test_timeout_seconds=self._test_seconds,
            )
        except (InvalidArgumentError, NotFoundError) as error:
            return Outcomes(pb.RunTestsResponse(status=pb.TEST_STATUS_ERROR, message=str(error)))
        except PreconditionError as error:
            if not self.jobs:
                raise
            return Outcomes(pb.RunTestsResponse(status=pb.TEST_STATUS_ERROR, message=str(error)))
        self.jobs.append(run.job_id)
        self._takes_ids = run.framework in ("pytest", "unittest")
        return Outcomes(run)
