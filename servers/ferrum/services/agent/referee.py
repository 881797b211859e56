"""Runs a task's tests, and decides whether red has become green."""

from collections.abc import Sequence
from dataclasses import dataclass

from ferrum.api.coding.v1 import testing_pb2 as pb
from ferrum.api.runner.v1.runner_pb2 import JOB_STATUS_EXITED
from ferrum.client import Ferrum, PreconditionError
from ferrum.services.agent.frozen import HeldOut, is_under
from ferrum.services.agent.task_list import Task

_TEST_SECONDS = 60
_SUITE_SECONDS = 1800
_FAILING = (pb.TEST_OUTCOME_FAILED, pb.TEST_OUTCOME_ERROR)


class Results:
    """One run of tests, less those that are held out."""

    def __init__(self, run: pb.RunTestsResponse, held_out: HeldOut) -> None:
        self.run = run
        self.tests = {test.id: test for test in run.results if test.path not in held_out.paths}

    @property
    def complete(self) -> bool:
        broke = self.run.status in (pb.TEST_STATUS_ERROR, pb.TEST_STATUS_TIMED_OUT)
        return not broke and not self.run.results_omitted

    @property
    def failures(self) -> list[pb.TestResult]:
        return [test for test in self.tests.values() if test.outcome in _FAILING]

    @property
    def passed(self) -> set[str]:
        return self._ids(pb.TEST_OUTCOME_PASSED)

    @property
    def skipped(self) -> set[str]:
        return self._ids(pb.TEST_OUTCOME_SKIPPED)

    def require_sound(self) -> None:
        """Raises PreconditionError if the run broke before any test had a result."""
        if not self.complete and not self.tests:
            last_words = " ".join(self.run.output.split())[-300:]
            raise PreconditionError(f"the tests can't be run: {self.run.message}: {last_words}")

    def _ids(self, outcome: pb.TestOutcome.ValueType) -> set[str]:
        return {id for id, test in self.tests.items() if test.outcome == outcome}

    def short_of(self, expected: set[str]) -> list[pb.TestResult]:
        """What became of each expected test that didn't pass."""
        missing = []
        for id in sorted(expected - self.passed):
            test = self.tests.get(id) or self.tests.get(id.partition("::")[0])
            if test is None or test.outcome not in _FAILING:
                fate = "was skipped" if test else f"didn't run. {self.run.message}"
                test = pb.TestResult(id=id, message=f"This test must pass, but it {fate}")
            missing += [test] if test not in missing else []
        return missing


@dataclass(frozen=True)
class Verdict:
    failures: Sequence[pb.TestResult] = ()
    complaint: str = ""
    """Why the last reply couldn't be used."""
    mended: Sequence[str] = ()
    """The tests that went from red to green."""
    evidence: str = ""
    doubt: str = ""
    jobs: Sequence[str] = ()
    """The runs of tests that showed the red, and then the green."""

    @property
    def reason(self) -> str:
        if not self.failures:
            return self.doubt or self.evidence
        first, *others = self.failures
        line = ": ".join(filter(None, [first.id, first.message.partition("\n")[0][:200]]))
        line += f" (and {len(others)} more)" if others else ""
        return f"{line.rstrip('.')}. {self.complaint[:300]}" if self.complaint else line


class Referee:
    """Judges the work on one task against what the tests did before it."""

    def __init__(self, ferrum: Ferrum, task: Task, held_out: HeldOut, suite: pb.RunTestsResponse):
        self._ferrum = ferrum
        self._check = task.check
        self._held_out = held_out
        self.baseline = Results(suite, held_out)
        self._paths: Sequence[str] = ()
        self._red = self.baseline

    @staticmethod
    async def run_suite(ferrum: Ferrum) -> pb.RunTestsResponse:
        return await ferrum.coding.run_tests(
            all_results=True, timeout_seconds=_SUITE_SECONDS, per_test_timeout_seconds=_TEST_SECONDS
        )

    async def see_red(self, paths: Sequence[str]) -> list[pb.TestResult]:
        """Make `paths` the task's tests, run them on the untouched code, and give the failures."""
        self._paths = paths
        self._red = await self._run_own_tests()
        self._red.require_sound()
        for test in self._red.failures:
            never_ran = test.outcome == pb.TEST_OUTCOME_ERROR and not test.detail
            if never_ran and "::" in test.id and test.id not in self.baseline.tests:
                raise PreconditionError(Verdict([test]).reason)
        return self._red.failures

    async def judge(self) -> Verdict:
        """For green, the task's tests and its check must pass, and no other test may break."""
        own = await self._run_own_tests()
        if failures := self._shortfall(own):
            return Verdict(failures)
        passed_before = self.baseline.passed
        others = passed_before - own.tests.keys()
        runs = [self._red, own]
        if others:
            suite = Results(await self.run_suite(self._ferrum), self._held_out)
            if broken := suite.short_of(passed_before):
                return Verdict(broken)
            runs += [self.baseline, suite]
        if self._check and not await self._check_passes():
            return Verdict([pb.TestResult(message="The tests pass, but the task's check doesn't.")])
        mended = sorted(own.passed - self._red.passed)
        evidence = self._evidence(mended, len(others))
        jobs = [results.run.job_id for results in runs]
        return Verdict(mended=mended, evidence=evidence, doubt=self._doubt(own), jobs=jobs)

    async def still_green(self, tests: Sequence[str]) -> bool:
        """Whether tests that an earlier run mended, and the check, pass on the untouched code."""
        if not tests or not self.baseline.passed.issuperset(tests):
            return False
        return not self._check or await self._check_passes()

    def owns(self, test: pb.TestResult) -> bool:
        """Whether a test is one of the task's."""
        return test.id in self._red.tests

    def _shortfall(self, own: Results) -> list[pb.TestResult]:
        # A result whose id is its path stands for a file that couldn't be imported.
        files = {id for id, test in self._red.tests.items() if id == test.path}
        expected = self._red.tests.keys() - files - self._red.skipped
        if failures := own.failures or own.short_of(expected):
            return failures
        passing = {own.tests[id].path for id in own.passed}
        if silent := sorted(files - passing):
            return [pb.TestResult(id=silent[0], message="No test in this file passed.")]
        if not own.complete or own.passed <= self._red.passed:
            return [pb.TestResult(message=f"No failing test is known to pass. {own.run.message}")]
        return []

    def _evidence(self, mended: list[str], others: int) -> str:
        first, *more = mended
        facts = [f"{first}{f' and {len(more)} more' if more else ''} went from red to green"]
        if others:
            facts.append(f"{others} other{'s still pass' if others > 1 else ' still passes'}")
        return "; ".join(facts + ["the check passes"] * bool(self._check))

    def _doubt(self, own: Results) -> str:
        if skipped := own.skipped - self._red.skipped:
            return f"{min(skipped)} was skipped"
        if not self.baseline.complete:
            return f"the whole suite can't be compared: {self.baseline.run.message}"
        return ""

    async def _run_own_tests(self) -> Results:
        # Only pytest and unittest are known to take test ids, so any other command runs whole.
        whole = self.baseline.run.framework == "junit"
        # A fix that loops for ever shouldn't cost a minute where tests take milliseconds.
        finished = [test.seconds for test in self.baseline.tests.values() if not test.timed_out]
        run = await self._ferrum.coding.run_tests(
            paths=() if whole else self._paths,
            all_results=True,
            timeout_seconds=_SUITE_SECONDS,
            per_test_timeout_seconds=_TEST_SECONDS if not finished else 15 + 5 * max(finished),
        )
        results = Results(run, self._held_out)
        if whole:
            results.tests = {
                id: test
                for id, test in results.tests.items()
                if not test.path or any(id == p or is_under(test.path, p) for p in self._paths)
            }
        return results

    async def _check_passes(self) -> bool:
        # Through a plain client, since an episode must not hold the command.
        job = await self._ferrum.using(self._ferrum.context).runner.run_command(
            argv=["sh", "-c", self._check],
            timeout_seconds=_SUITE_SECONDS,
            inputs=self._held_out.uncommitted,
        )
        # The shell's codes for a missing program, and pytest's for a wrong path and for no tests.
        if job.exit_code in (126, 127) or (job.exit_code in (4, 5) and "pytest" in self._check):
            last_words = (job.stderr.strip() or job.stdout.strip())[-200:]
            raise PreconditionError(f"its `check:` couldn't be run: {last_words}")
        return job.status == JOB_STATUS_EXITED and job.exit_code == 0
