"""One verification, from two trees to a verdict."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ferrum.api.agent.v1 import verify_pb2 as pb
from ferrum.services.agent.verify import flakes
from ferrum.services.agent.verify.change import Change
from ferrum.services.agent.verify.comparison import Comparison
from ferrum.services.agent.verify.findings import Finding, Kind, listed, verdict
from ferrum.services.agent.verify.outcomes import Outcomes, State
from ferrum.services.agent.verify.reading import Reading
from ferrum.services.agent.verify.suite import Suite
from ferrum.services.agent.verify.trees import Tree, Trees

_MAX_LISTED_TESTS = 20


@dataclass
class Verifier:
    trees: Trees
    suite: Suite
    task_tests: Sequence[str]
    report: Callable[[str], None]
    proves: Callable[[str], bool] = lambda _: True
    """Whether it counts that an old test has turned green."""
    checked: bool = False
    """Whether a task's check, which the caller runs, says what the change is for."""

    async def verify(self, base: Tree, head: Tree) -> pb.VerifyChangeResponse:
        earlier_jobs = len(self.suite.jobs)
        comparison, crossed = await self._run_all(base, head)
        await self._find_flakes(comparison, crossed)
        await self._find_reached(comparison, crossed)
        findings = await asyncio.to_thread(
            lambda: [*comparison.findings(), *comparison.reading.findings()]
        )
        proofs = list(filter(self.proves, comparison.mended))
        if not proofs and verdict(findings) != pb.VERDICT_REFUSED:
            proofs, doubts = await self._try_new_tests(comparison)
            findings += doubts
        return pb.VerifyChangeResponse(
            verdict=verdict(findings),
            summary=_summary(comparison, proofs),
            findings=listed(findings),
            red_to_green=proofs[:_MAX_LISTED_TESTS],
            job_ids=dict.fromkeys(filter(None, self.suite.jobs[earlier_jobs:])),
        )

    async def _run_all(self, base: Tree, head: Tree) -> tuple[Comparison, Tree]:
        self.report("running the base's tests")
        before = after = await self.suite.baseline(base, self.task_tests)
        if head.id != base.id:
            self.report("running the change's tests")
            after = await self.suite.whole(head, self.task_tests)
        change = await Change.between(base, head, self.trees, _files_of_tests(before))
        crossed = await change.with_earlier_tests(self.trees)
        cross = {base.id: before, head.id: after}.get(crossed.id)
        if cross is None:
            self.report("running the base's tests on the new source")
            cross = await self.suite.whole(crossed, self.task_tests)
        runs = before.existing(), after.existing(), cross.existing()
        return Comparison(Reading(change), self.task_tests, *runs, self.checked), crossed

    async def _find_flakes(self, comparison: Comparison, crossed: Tree) -> None:
        change = comparison.reading.change
        broken = comparison.newly_failing(comparison.head)
        # A test that fails only as it was, and wasn't edited, may have done so by chance.
        unexplained = [
            id
            for id in comparison.newly_failing(comparison.cross)
            if comparison.head.state(id) is State.PASSED and not comparison.reading.edited(id)
        ]
        for ids, outcomes, tree in (
            (broken, comparison.head, change.head),
            (unexplained, comparison.cross, crossed),
        ):
            if ids and outcomes.complete:
                self.report("running what failed again, in case it is flaky")
                comparison.flaky |= await flakes.flaky_among(
                    ids, outcomes, tree, change.base, self.suite
                )

    async def _find_reached(self, comparison: Comparison, crossed: Tree) -> None:
        """Reading follows no call into another file, but a failure that changes has got there."""
        if comparison.has_aim or not (ids := await asyncio.to_thread(comparison.failing_otherwise)):
            return
        self.report("running what fails in another way again, in case that is chance")
        again = await self.suite.run(crossed, ids)
        comparison.reached = {id for id in ids if again.gist(id) == comparison.cross.gist(id)}

    async def _try_new_tests(self, comparison: Comparison) -> tuple[list[str], list[Finding]]:
        """Those that the earlier source fails, and the doubt if there are none."""
        reading, head = comparison.reading, comparison.head
        new = [id for id in comparison.new if head.state(id) is State.PASSED]
        added = [id for id in new if reading.edited(id) and id not in comparison.earlier_names]
        edited = [
            id for id in comparison.old if head.state(id) is State.PASSED and reading.edited(id)
        ]
        if not reading.change.source or not (added or edited):
            return [], []
        self.report("running the new tests on the base's source")
        earlier = await self.suite.run(
            await reading.change.with_earlier_source(self.trees), [*added, *edited]
        )
        red = [id for id in (*added, *edited) if earlier.state(id) is not State.PASSED]
        # One new import keeps a whole file from loading, whatever its tests are about.
        proofs = [
            id
            for id in red
            if id in earlier.tests or reading.tests_changed_code(head.tests[id], id)
        ]
        if proofs or not reading.changed_names:
            return proofs, []
        doubts = []
        for id in added:
            why = "uses none of the changed code" if id in red else "passes on the base too"
            message = f"{id} {why}, so it doesn't show that the change does anything"
            doubts.append(
                Finding(Kind.NO_EVIDENCE, message, head.tests[id].path, reading.line(id), id)
            )
        return [], doubts


def _files_of_tests(outcomes: Outcomes) -> set[str]:
    """A module's doctests, whose names have dots, don't make it a test file."""
    names = ((test.path, test.id.partition("[")[0].split("::")) for test in outcomes.tests.values())
    return {
        path
        for path, (_, *name) in names
        if path.endswith(".py") and name and name[-1].startswith("test") and "." not in name[-1]
    }


def _summary(comparison: Comparison, proofs: Sequence[str]) -> str:
    head = comparison.head
    passed, failed, skipped = (
        len(head.ids(one)) for one in (State.PASSED, State.FAILED, State.SKIPPED)
    )
    evidence = "no test went from red to green"
    if comparison.reading.change.empty:
        evidence = "nothing differs from the base"
    elif proofs:
        others = f" and {len(proofs) - 1} more" if proofs[1:] else ""
        evidence = f"{proofs[0]}{others} went from red to green"
    return f"{passed} passed, {failed} failed, {skipped} skipped; {evidence}"
