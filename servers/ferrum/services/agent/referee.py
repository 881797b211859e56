"""Decides whether a task is done, whoever did the work."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ferrum.api.agent.v1 import verify_pb2 as pb
from ferrum.api.coding.v1.testing_pb2 import TEST_OUTCOME_ERROR, TestResult
from ferrum.client import Ferrum, PreconditionError
from ferrum.engines.suites import is_test
from ferrum.services.agent import mentions
from ferrum.services.agent.task_list import Task
from ferrum.services.agent.verify.change import Change
from ferrum.services.agent.verify.findings import Finding, Kind, listed
from ferrum.services.agent.verify.outcomes import Outcomes, State
from ferrum.services.agent.verify.suite import Suite
from ferrum.services.agent.verify.trees import Tree
from ferrum.services.agent.verify.verifier import Verifier
from ferrum.services.agent.workplace import Work, Workplace

_QUICK_SUITE_SECONDS = 3
"""Of a suite that takes less, most is the start of its runner, which a second run would repeat."""
_NO_EVIDENCE = "no test of it went from red to green, so nothing shows that the task is done"


@dataclass(frozen=True)
class Judgement:
    tree: Tree
    failures: Sequence[TestResult] = ()
    findings: Sequence[pb.Finding] = ()
    """The gravest first."""
    mended: Sequence[str] = ()
    evidence: str = ""
    jobs: Sequence[str] = ()

    @property
    def objections(self) -> list[pb.Finding]:
        return [finding for finding in self.findings if finding.severity != pb.SEVERITY_NOTE]

    @property
    def left_out(self) -> list[str]:
        return [one.message for one in self.findings if one.kind == Kind.LEFT_OUT.name.lower()]

    @property
    def refused(self) -> bool:
        severities = {finding.severity for finding in self.findings}
        return bool(self.failures) or pb.SEVERITY_REFUSED in severities

    @property
    def improvable(self) -> bool:
        """No executor can bring a database or the network into the sandbox."""
        kinds = {finding.kind for finding in self.objections}
        return self.refused or bool(kinds - {Kind.COULD_NOT_RUN.name.lower()})

    @property
    def reason(self) -> str:
        reasons = [finding.message for finding in self.objections]
        reasons = reasons or [_in_a_line(test) for test in self.failures] or [self.evidence]
        reason = reasons[0] + (f" (and {len(reasons) - 1} more)" if reasons[1:] else "")
        return "; ".join([reason, *self.left_out[:1]]) if self.refused else reason


class Referee:
    baseline: Outcomes
    """The whole suite, before the work."""

    def __init__(
        self, ferrum: Ferrum, place: Workplace, suite: Suite, report: Callable[[str], None]
    ) -> None:
        """Both work on the bench, but only the calls of `suite` are noted for the episode."""
        self._ferrum, self._place, self._suite, self._report = ferrum, place, suite, report
        self._judged: dict[str, Judgement] = {}
        self._proves: Callable[[str], bool] = lambda _: True
        self.files = place.shown.files.keys()
        self.tests: Sequence[str] = ()
        """The task's. An executor that writes them first may set this."""
        self.red: Sequence[TestResult] = ()
        """How they fail before the work."""

    async def run_baseline(self) -> None:
        self._report("running the whole suite, to see what passes now")
        self.baseline = await self._suite.baseline(self._place.shown)

    async def see_red(self, task: Task) -> None:
        """Find the task's tests, and how they fail. PreconditionError: no work could pass."""
        await self._place.check.require_program(self._ferrum)
        given = mentions.given_tests(task, self.files)
        if tests := given or mentions.mentioned_tests(task, self.files, self.baseline):
            self.red = self._sound(await self._suite.whole(self._place.shown, tests), tests)
        if given and not self.red:
            raise PreconditionError(
                f"nothing in {', '.join(given)} fails, so it can't show that the task is done; "
                "a test that is skipped or marked xfail doesn't count"
            )
        if not self.red:
            self.baseline.require_sound()
        self.tests = tests if self.red else ()
        if not self.tests:
            self._proves = partial(mentions.could_be_about, task)

    async def try_tests(self, tests: Sequence[str]) -> list[TestResult]:
        """How some tests fail on the desk as it is."""
        return self._sound(await self._suite.run((await self._place.look()).tree, tests), tests)

    async def failing(self) -> list[TestResult]:
        """Those of the task's tests that fail on the desk as it is. Nothing held out is run."""
        self._report("running the task's tests")
        return (await self._run_own_tests((await self._place.look()).tree)).failures(self.tests)

    async def still_green(self, tests: Sequence[str]) -> bool:
        """Whether tests that an earlier run mended, and the check, pass without any work."""
        passing = all(self.baseline.state(id) is State.PASSED for id in tests)
        provable = bool(tests or self._place.check.command)
        return provable and passing and await self._check_passes(self._place.start)

    async def judge(self, work: Work | None = None) -> Judgement:
        work = work or await self._place.look()
        if work.faults:
            return _refusal(work.tree, Kind.GUARDRAIL, *work.faults)
        if work.tree.id not in self._judged:
            self._judged[work.tree.id] = await self._judge(work.tree)
        judgement = self._judged[work.tree.id]
        remarks = listed([Finding(Kind.LEFT_OUT, why) for why in work.left_out])
        return replace(judgement, findings=[*judgement.findings, *remarks])

    async def _judge(self, tree: Tree) -> Judgement:
        if tree.id == self._place.shown.id:
            if self.red:
                return Judgement(tree, self.red)
            return _refusal(tree, Kind.STILL_FAILING, "nothing was changed")
        if self.tests:
            self._report("running the task's tests")
            if failures := (await self._run_own_tests(tree)).failures(self.tests):
                return Judgement(tree, failures)
        verifier = Verifier(self._place.trees, self._suite, self.tests, self._report, self._proves)
        verified = await verifier.verify(self._place.shown, tree)
        head = await self._suite.whole(tree, self.tests)
        blamed = {one.test for one in verified.findings if one.severity == pb.SEVERITY_REFUSED}
        judgement = Judgement(
            tree,
            [test for test in head.failures() if test.id in blamed],
            verified.findings,
            verified.red_to_green,
            _evidence(verified.red_to_green, head),
            verified.job_ids,
        )
        return judgement if judgement.refused else await self._with_held_out(judgement)

    async def _run_own_tests(self, tree: Tree) -> Outcomes:
        """If they are most of the suite, or that is quick, one run serves for both."""
        baseline = self.baseline
        is_quick = baseline.complete and baseline.run.seconds < _QUICK_SUITE_SECONDS
        if is_quick or 2 * len(baseline.named(self.tests)) > len(baseline.tests):
            return await self._suite.whole(tree, self.tests)
        return await self._suite.once(tree, *self.tests)

    async def _with_held_out(self, judgement: Judgement) -> Judgement:
        """Nothing that is said here may tell what is held out."""
        place, tree = self._place, judgement.tree
        if await self._breaks_held_out(tree):
            return _refusal(tree, Kind.TEST_BROKEN, "a test that isn't shown here fails now")
        if place.check.command:
            self._report("running its check")
            if not await self._check_passes(await self._for_the_check(tree)):
                return _refusal(tree, Kind.STILL_FAILING, "the tests pass, but its check doesn't")
            if not judgement.mended and not await self._check_passes(place.start):
                return replace(judgement, evidence="the check went from red to green")
            judgement = replace(judgement, evidence=f"{judgement.evidence}; the check passes")
        if judgement.mended:
            return judgement
        doubt = listed([Finding(Kind.NO_EVIDENCE, _NO_EVIDENCE)])
        return replace(judgement, findings=[*judgement.findings, *doubt])

    async def _breaks_held_out(self, tree: Tree) -> bool:
        """The tests of other tasks' checks are in no other run."""
        place = self._place
        others = place.start.files.keys() - place.shown.files.keys() - place.check.paths
        if not (tests := sorted(filter(is_test, others))):
            return False
        unnoted = self._suite.through(self._ferrum)
        passed = (await unnoted.baseline(place.start)).ids(State.PASSED)
        if not (passed := [id for id in passed if id.partition("::")[0] in tests]):
            return False
        now = await unnoted.run(await place.whole(tree), passed)
        return any(now.state(id) is not State.PASSED for id in passed)

    async def _for_the_check(self, tree: Tree) -> Tree:
        """Held-out tests run under the settings that they were written for."""
        place = self._place
        if place.check.paths:
            change = await Change.between(place.shown, tree, place.trees)
            tree = await replace(change, tests=[]).with_earlier_tests(place.trees)
        return await place.whole(tree)

    async def _check_passes(self, tree: Tree) -> bool:
        await self._place.trees.check_out(tree)
        return await self._place.check.passes(self._ferrum)

    def _sound(self, outcomes: Outcomes, tests: Sequence[str]) -> list[TestResult]:
        outcomes.require_sound()
        for test in (failures := outcomes.failures(tests)):
            never_ran = test.outcome == TEST_OUTCOME_ERROR and not test.detail
            if never_ran and "::" in test.id and test.id not in self.baseline.tests:
                raise PreconditionError(_in_a_line(test))
        return failures


def _refusal(tree: Tree, kind: Kind, *messages: str) -> Judgement:
    return Judgement(tree, findings=listed([Finding(kind, message) for message in messages]))


def _in_a_line(test: TestResult) -> str:
    return ": ".join(filter(None, [test.id, test.message.partition("\n")[0][:200]]))


def _evidence(mended: Sequence[str], head: Outcomes) -> str:
    passed = len(head.ids(State.PASSED))
    in_all = f"{passed} test{' passes' if passed == 1 else 's pass'} in all"
    if not mended:
        return in_all
    return f"{mended[0]}{' and others' if mended[1:] else ''} went from red to green; {in_all}"
