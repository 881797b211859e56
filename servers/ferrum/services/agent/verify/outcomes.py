"""What one run of the tests showed, test by test."""

from collections import defaultdict
from enum import Enum, auto

from ferrum.api.coding.v1 import testing_pb2 as pb


class State(Enum):
    """From the best to the worst."""

    PASSED = auto()
    SKIPPED = auto()
    FAILED = auto()
    ABSENT = auto()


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

    def ids(self, state: State) -> list[str]:
        return [id for id, test in self.tests.items() if _state(test) is state]

    def state(self, id: str) -> State:
        return _state(test) if (test := self.result(id)) else State.ABSENT

    def why(self, id: str) -> str:
        test = self.result(id)
        return test.message.partition("\n")[0][:200] if test else "it didn't run"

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


def _state(test: pb.TestResult) -> State:
    return _STATES.get(test.outcome, State.FAILED)


def _rank(test: pb.TestResult) -> int:
    return _state(test).value
