"""What one run of the tests showed, test by test."""

import re
from collections import defaultdict
from collections.abc import Sequence
from enum import Enum, auto

from ferrum.api.coding.v1 import testing_pb2 as pb
from ferrum.client import PreconditionError
from ferrum.services.agent.frozen import is_under


class State(Enum):
    """From the best to the worst."""

    PASSED = auto()
    SKIPPED = auto()
    FAILED = auto()
    ABSENT = auto()


_NO_SUCH_TEST = "there is no such test"
_ADDRESS_OR_PATH = re.compile(r"0x[0-9a-f]+|\S*/\S*")
_STATES = {pb.TEST_OUTCOME_PASSED: State.PASSED, pb.TEST_OUTCOME_SKIPPED: State.SKIPPED}


class Outcomes:
    def __init__(self, run: pb.RunTestsResponse) -> None:
        self.run = run
        self.tests: dict[str, pb.TestResult] = {}
        self._in_file: defaultdict[str, list[pb.TestResult]] = defaultdict(list)
        for test in run.results:
            # JUnit reports may give two tests one name.
            if test.id not in self.tests or _rank(test) > _rank(self.tests[test.id]):
                self.tests[test.id] = test
            self._in_file[test.path].append(test)

    @property
    def complete(self) -> bool:
        broke = self.run.status in (pb.TEST_STATUS_ERROR, pb.TEST_STATUS_TIMED_OUT)
        return not broke and not self.run.results_omitted

    @property
    def trouble(self) -> str:
        """Why the run isn't complete."""
        last_words = " ".join(self.run.output.split())[-300:]
        return ": ".join(filter(None, [self.run.message, last_words]))

    def require_sound(self) -> None:
        """Raises PreconditionError if the run broke before any test had a result."""
        if not self.complete and not self.tests:
            raise PreconditionError(f"the tests can't be run: {self.trouble}")

    def joined(self, other: "Outcomes") -> "Outcomes":
        """With the tests that only the other ran."""
        run = pb.RunTestsResponse()
        run.CopyFrom(self.run)
        run.results.extend(test for id, test in other.tests.items() if id not in self.tests)
        if run.status == pb.TEST_STATUS_NO_TESTS:
            run.status = other.run.status
        return Outcomes(run)

    def existing(self) -> "Outcomes":
        """Without the errors for ids that were asked for, and that the tree doesn't have."""
        run = pb.RunTestsResponse()
        run.CopyFrom(self.run)
        del run.results[:]
        run.results.extend(test for test in self.run.results if test.message != _NO_SUCH_TEST)
        return Outcomes(run)

    def named(self, names: Sequence[str]) -> list[str]:
        """The tests that some files, folders or ids stand for."""
        return [id for id in self.tests if any(selects(name, id) for name in names)]

    def failures(self, names: Sequence[str] = ()) -> list[pb.TestResult]:
        """Of all tests, or of those named."""
        tests = map(self.tests.__getitem__, self.named(names) if names else self.tests)
        return [test for test in tests if _state(test) is State.FAILED]

    def ids(self, state: State) -> list[str]:
        return [id for id, test in self.tests.items() if _state(test) is state]

    def state(self, id: str) -> State:
        return _state(test) if (test := self.result(id)) else State.ABSENT

    def why(self, id: str) -> str:
        if test := self.result(id):
            return test.message.partition("\n")[0][:200]
        return "it didn't run" if self.complete or self.tests else self.trouble

    def gist(self, id: str) -> str:
        """Why, without what differs from run to run in any case."""
        return _ADDRESS_OR_PATH.sub("", self.why(id))

    def result(self, id: str) -> pb.TestResult | None:
        """A file that couldn't be loaded has one result, which stands for all of its tests."""
        path = id.partition("::")[0]
        if test := self.tests.get(id) or self.tests.get(path):
            return test
        if id != path:
            return None
        inside = self._in_file.get(path, [])
        ran = [test for test in inside if _state(test) is not State.SKIPPED]
        return max(ran or inside, key=_rank, default=None)


def selects(name: str, id: str) -> bool:
    """Whether a file, a folder or a test's id stands for this test."""
    if "::" not in name:
        return is_under(id.partition("::")[0], name)
    return id == name or id.startswith((f"{name}::", f"{name}[")) or name.startswith(f"{id}::")


def _state(test: pb.TestResult) -> State:
    return _STATES.get(test.outcome, State.FAILED)


def _rank(test: pb.TestResult) -> int:
    return _state(test).value
