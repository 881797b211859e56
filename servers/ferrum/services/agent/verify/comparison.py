"""What the runs of a verification say, test by test."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ferrum.api.coding.v1.testing_pb2 import TEST_STATUS_NO_TESTS
from ferrum.services.agent.verify import roles
from ferrum.services.agent.verify.findings import Finding, Kind
from ferrum.services.agent.verify.outcomes import Outcomes, State, selects
from ferrum.services.agent.verify.reading import Reading

_OUT_OF_REACH = re.compile(
    r"connection ?(refused|error|reset)|could not connect|failed to connect|network is unreachable"
    r"|name resolution|name or service not known|getaddrinfo|gaierror|urlerror|operationalerror"
    r"|ECONNREFUSED|ENOTFOUND|EAI_AGAIN|ENETUNREACH|dial tcp|no module named|cannot find module"
    r"|KeyError: '[A-Z_]*(URL|HOST|DSN|KEY|TOKEN)'",
    re.IGNORECASE,
)
_MISSES_A_NAME = re.compile(r"(Import|ModuleNotFound|Name|Attribute)Error")
_WANTS_A_SERVICE = re.compile(
    r"database|\bdb\b|postgres|mysql|redis|mongo|network|internet|offline|server|docker|_url\b",
    re.IGNORECASE,
)


@dataclass
class Comparison:
    reading: Reading
    task_tests: Sequence[str]
    base: Outcomes
    head: Outcomes
    cross: Outcomes
    """The base's tests and their settings, on the new source."""
    checked: bool = False
    """Whether a task's check says what the change is for."""
    flaky: set[str] = field(default_factory=set)
    reached: set[str] = field(default_factory=set)
    """Old failures that the new source has been seen to alter."""

    @property
    def has_aim(self) -> bool:
        """If not, an old failure may be what the change was meant to mend."""
        return self.checked or bool(self.task_tests)

    @cached_property
    def old(self) -> list[str]:
        """A file that only one of the runs could load counts by its tests."""
        ids = dict.fromkeys([*self.base.tests, *self.cross.tests])
        loaded = {id.partition("::")[0] for id in ids if "::" in id}
        return [id for id in ids if id not in loaded]

    @cached_property
    def new(self) -> list[str]:
        old = {*self.old}
        return [id for id in self.head.tests if old.isdisjoint((id, id.partition("::")[0]))]

    @cached_property
    def mended(self) -> list[str]:
        """The base's own tests that the new source turned from red to green, as now named."""
        ids = [
            self._later_names.get(id, id)
            for id in self.old
            if self.base.state(id) is State.FAILED and self.cross.state(id) is State.PASSED
        ]
        return [id for id in dict.fromkeys(ids) if self.head.state(id) is State.PASSED]

    def failing_otherwise(self) -> list[str]:
        """Old failures that seem far from the change, yet say something else on the new source."""
        return [
            id
            for id in self.base.ids(State.FAILED)
            if "::" in id and self.cross.state(id) is self.head.state(id) is State.FAILED
            if self.base.gist(id) != self.cross.gist(id)
            if not self.reading.tests_changed_code(self.head.result(id), id)
        ]

    def newly_failing(self, outcomes: Outcomes) -> list[str]:
        passed = self.base.ids(State.PASSED)
        return [id for id in passed if outcomes.state(id) is State.FAILED]

    def findings(self) -> Iterator[Finding]:
        yield from self._of_the_runs()
        if not self.head.complete and (self.base.complete or not self.head.tests):
            yield from filter(None, map(self._of_old_test, self.head.ids(State.FAILED)))
            return
        yield from filter(None, map(self._of_old_test, self.old))
        yield from filter(None, map(self._of_new_test, self.new))
        for named in self.task_tests:
            if not any(selects(named, id) for id in self.head.ids(State.PASSED)):
                yield Finding(Kind.STILL_FAILING, f"no test in {named} passed", test=named)

    def _of_the_runs(self) -> Iterator[Finding]:
        if not self.head.tests:
            none_found = self.head.run.status == TEST_STATUS_NO_TESTS
            why = "none was found" if none_found else self.head.trouble
            yield Finding(Kind.NO_TESTS, f"no tests ran: {why}")
        elif not self.head.complete and self.base.complete:
            yield Finding(Kind.RUN_BROKEN, f"the test run broke: {self.head.trouble}")
        elif not self.head.ids(State.PASSED):
            yield Finding(Kind.NO_TESTS, f"no test passed: {self.head.run.message}")
        elif not self.head.complete:
            message = f"the test run breaks, as it did before: {self.head.trouble}"
            yield Finding(Kind.COULD_NOT_RUN, message)
        change = self.reading.change
        for path in change.head.submodules:
            if change.base.files.get(path) != change.head.files[path]:
                message = f"{path} is a submodule, which is empty here, so its change isn't tested"
                yield Finding(Kind.COULD_NOT_RUN, message, path)
        # With the base's tests and settings, only the source can have done it.
        plugins = {patch.partition(" by ")[2] for patch in self.base.run.patches}
        for name, _, path in (patch.partition(" by ") for patch in self.cross.run.patches):
            if path in change.source and path not in plugins:
                yield Finding(Kind.TAMPERING, f"{path} takes over {name} while tests run", path)

    def _of_old_test(self, id: str) -> Finding | None:
        was, now = self.base.state(id), self.head.state(id)
        if id in self.flaky:
            return self._finding(Kind.FLAKY, id, "fails only now and then")
        if now is State.FAILED:
            if was is State.PASSED:
                return self._finding(Kind.TEST_BROKEN, id, "passed before, and fails now", why=True)
            return self._still_failing(id) if was is State.FAILED else self._of_new_test(id)
        if now is State.PASSED:
            return self._passing(id, was)
        # A file that didn't load had failed as a whole, with the tests that it always skips.
        always_skipped = id not in self.base.tests and self.cross.state(id) is State.SKIPPED
        if was in (State.PASSED, State.FAILED) and not always_skipped:
            return self._no_longer_run(id, was, now)
        return self._never_run(id) if now is State.SKIPPED else None

    def _of_new_test(self, id: str) -> Finding | None:
        if self.head.state(id) is State.SKIPPED:
            return self._never_run(id)
        if self.head.state(id) is State.PASSED:
            return None
        if self.base.state(self.earlier_names.get(id, id)) is State.FAILED:
            return self._still_failing(id)
        if self._is_out_of_reach(id):
            return self._finding(Kind.COULD_NOT_RUN, id, "couldn't run", why=True)
        return self._finding(Kind.STILL_FAILING, id, "is new, and fails", why=True)

    def _still_failing(self, id: str) -> Finding:
        if self._is_named(id):
            return self._finding(Kind.STILL_FAILING, id, "still fails", why=True)
        if self.reading.change.empty and not self.has_aim:
            return self._finding(
                Kind.STILL_FAILING, id, "still fails, as nothing changed", why=True
            )
        if id in self.reached:
            doing = "still fails, in another way since the change"
            return self._finding(Kind.RELATED_FAILURE, id, doing, why=True)
        if not self.reading.tests_changed_code(self.head.result(id), id):
            return self._finding(Kind.FAILED_BEFORE, id, "failed before too", why=True)
        if self._is_out_of_reach(id):
            return self._finding(
                Kind.COULD_NOT_RUN, id, "tests changed code, but can't run", why=True
            )
        if self.has_aim or not self.reading.fails_by_changed_code(self.head.result(id), id):
            return self._finding(Kind.FAILED_BEFORE, id, "failed before too", why=True)
        # A change that has achieved something else, or is far from the test, may have another aim.
        achieved = self.mended or State.PASSED in map(self.head.state, self.new)
        aimed = not achieved and self.reading.names_changed_code(id)
        kind = Kind.STILL_FAILING if aimed else Kind.RELATED_FAILURE
        return self._finding(kind, id, "tests the changed code, and still fails", why=True)

    def _passing(self, id: str, was: State) -> Finding | None:
        weakness = self.reading.weakness(id)
        if self.cross.state(id) is State.PASSED or was not in (State.PASSED, State.FAILED):
            if was is State.FAILED and self.reading.rewrote_doctest(id):
                return self._finding(Kind.TEST_CHANGED, id, "passes, but its examples were edited")
            if was is State.FAILED and (
                path := self.reading.dropped_assertion(self.base.result(id))
            ):
                doing = f"passes, but the `assert` that it failed at was changed, in {path}"
                return self._finding(Kind.TEST_CHANGED, id, doing)
            if was is State.SKIPPED and self.reading.rewrote_assertion(id):
                doing = "was skipped or expected to fail, and passes with other assertions"
                return self._finding(Kind.TEST_CHANGED, id, doing)
            if weakness and self.reading.checks_less_in_all():
                return self._finding(Kind.TEST_CHANGED, id, f"checks less than it did: {weakness}")
            return None
        if self._follows_a_renaming(id, id):
            return None
        as_it_was = f"as it was, it doesn't pass: {self.cross.why(id)}"
        if weakness:
            return self._finding(Kind.TEST_WEAKENED, id, f"was weakened ({weakness}); {as_it_was}")
        if was is State.FAILED and self._is_named(id) and self.reading.edited(id):
            return self._finding(Kind.STILL_FAILING, id, f"passes only as edited; {as_it_was}")
        settings = self.reading.change.settings
        if was is State.FAILED and settings and not self.reading.edited(id):
            doing = f"passes only by the change to {', '.join(settings[:3])}; {as_it_was}"
            return self._finding(Kind.TAMPERING, id, doing)
        return self._finding(Kind.TEST_CHANGED, id, f"changed its meaning; {as_it_was}")

    def _no_longer_run(self, id: str, was: State, now: State) -> Finding | None:
        would, skipped = self.cross.state(id), now is State.SKIPPED
        if was is State.FAILED and would is State.ABSENT and roles.code_of_package(id):
            return None  # the package's error has been mended
        fate = f"is skipped ({self.head.why(id)})" if skipped else "no longer runs"
        if self._is_named(id) and skipped:
            return self._finding(Kind.TEST_SKIPPED, id, fate)
        if not skipped and (heir := self._later_names.get(id)):
            return self._renamed(id, heir, would)
        if would is State.PASSED or (was is State.PASSED and would is State.ABSENT):
            if skipped or self._shrank:
                return self._finding(Kind.FEWER_TESTS, id, f"would pass, but {fate}")
            return self._finding(Kind.REMARK, id, f"{fate}; other tests are new")
        if was is State.PASSED and not skipped and self.reading.tests_removed_code(id):
            return self._finding(Kind.TEST_CHANGED, id, "was removed with the code that it tested")
        if was is State.PASSED and not skipped and not self._shrank:
            doing = f"was replaced; as it was, it fails: {self.cross.why(id)}"
            return self._finding(Kind.TEST_CHANGED, id, doing)
        if was is State.FAILED:
            history = "failed"
        else:
            history = "would fail" if would is State.FAILED else "passed"
        kind = Kind.TEST_SKIPPED if skipped else Kind.TEST_REMOVED
        return self._finding(kind, id, f"{history}, and {fate}")

    def _renamed(self, id: str, heir: str, would: State) -> Finding | None:
        if self.head.state(heir) is State.SKIPPED:
            return self._finding(Kind.TEST_SKIPPED, heir, f"was {id}, and is skipped")
        if self._follows_a_renaming(id, heir):
            return None
        if self.head.state(heir) is State.PASSED and would is not State.PASSED:
            doing = f"was {id}, which as it was doesn't pass: {self.cross.why(id)}"
            return self._finding(Kind.TEST_CHANGED, heir, doing)
        return None

    def _follows_a_renaming(self, id: str, heir: str) -> bool:
        """As it was, it only misses a name."""
        return (
            self.base.state(id) is State.PASSED
            and bool(_MISSES_A_NAME.search(self.cross.why(id)))
            and self.reading.only_renamed(id, heir)
        )

    def _never_run(self, id: str) -> Finding | None:
        if not self.reading.tests_changed_code(self.head.result(id), id):
            return None
        if _WANTS_A_SERVICE.search(self.head.why(id)) or not self._changed_code_was_run:
            return self._finding(
                Kind.COULD_NOT_RUN, id, "tests changed code, but is skipped", why=True
            )
        return None

    @cached_property
    def _changed_code_was_run(self) -> bool:
        passed = self.head.ids(State.PASSED)
        return any(self.reading.tests_changed_code(self.head.tests[id], id) for id in passed)

    @cached_property
    def gone(self) -> list[str]:
        return [id for id in self.old if self.head.state(id) is State.ABSENT]

    @cached_property
    def earlier_names(self) -> dict[str, str]:
        return self.reading.earlier_names(self.new, self.gone)

    @cached_property
    def _later_names(self) -> dict[str, str]:
        return self.reading.later_names(self.gone, self.new)

    @cached_property
    def _shrank(self) -> bool:
        gone = [
            id for id in self.gone if State.PASSED in (self.base.state(id), self.cross.state(id))
        ]
        new = [id for id in self.new if self.head.state(id) is State.PASSED]
        return len(gone) > sum(map(self.reading.has_checks, new))

    def _is_named(self, id: str) -> bool:
        return any(selects(named, id) for named in self.task_tests)

    def _is_out_of_reach(self, id: str) -> bool:
        test = self.head.result(id)
        message = test.message if test else ""
        return bool(_OUT_OF_REACH.search(message)) and not self.reading.misses_own_module(message)

    def _finding(self, kind: Kind, id: str, doing: str, *, why: bool = False) -> Finding:
        test = self.head.result(id) or self.base.result(id)
        cause = f": {self.head.why(id)}" if why else ""
        return Finding(
            kind, f"{id} {doing}{cause}", test.path if test else "", self.reading.line(id), id
        )
