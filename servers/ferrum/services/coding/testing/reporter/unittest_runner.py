"""Finds, runs and reports unittest's tests, under the ids that pytest would give them."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
import time
import unittest
from collections.abc import Iterator
from contextlib import ExitStack
from types import ModuleType
from typing import Any

from .events import WORKSPACE, Log, describe
from .watchdog import TimeLimitError, Watchdog


def run(log: Log, files: list[str]) -> int:
    """Run the tests in `files`. Returns the exit code."""
    watchdog = Watchdog(log)
    tests: dict[str, unittest.TestCase] = {}
    unloaded = []
    for file in files:
        log.write("begin", id=file)
        try:
            with watchdog.watching(file, importing=True):
                for test in _flatten(unittest.defaultTestLoader.loadTestsFromModule(_load(file))):
                    tests[_unique(f"{file}::{_name(test)}", tests)] = test
        except unittest.SkipTest as skip:
            unloaded.append(file)
            log.result(file, "skipped", str(skip))
        except (Exception, SystemExit, TimeLimitError) as error:
            unloaded.append(file)
            log.result(file, "error", *describe(error))
        log.write("finish", id=file)
    wanted = log.selected(tests, unloaded)
    tests = {name: test for name, test in tests.items() if name in wanted}

    def make_result(*arguments: Any, **options: Any) -> _Result:
        result = _Result(*arguments, **options)
        result.attach(log, watchdog, tests)
        return result

    runner = unittest.TextTestRunner(resultclass=make_result)
    return 0 if runner.run(unittest.TestSuite(tests.values())).wasSuccessful() else 1


def _load(file: str) -> ModuleType:
    """Import a file under its name in the packages above it."""
    path = os.path.join(WORKSPACE, file)
    base, name = os.path.split(os.path.splitext(path)[0])
    while base != WORKSPACE and os.path.isfile(os.path.join(base, "__init__.py")):
        base, package = os.path.split(base)
        name = f"{package}.{name}"
    if base not in sys.path:
        sys.path.insert(0, base)
    found = importlib.util.find_spec(name) if name not in sys.modules else None
    if found and found.origin == path:
        return importlib.import_module(name)
    if getattr(sys.modules.get(name), "__file__", None) == path:
        return sys.modules[name]
    # Another folder has a file of the same name.
    spec = importlib.util.spec_from_file_location(f"{name}_{len(sys.modules)}", path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{file} is not a Python file")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        if isinstance(test, unittest.TestSuite):
            yield from _flatten(test)
        else:
            yield test


def _name(test: unittest.TestCase) -> str:
    method = test._testMethodName
    return f"{type(test).__name__}::{test.id() if method == 'runTest' else method}"


def _unique(name: str, taken: dict[str, unittest.TestCase]) -> str:
    return f"{name}[{len(taken)}]" if name in taken else name


class _Result(unittest.TextTestResult):
    def attach(self, log: Log, watchdog: Watchdog, tests: dict[str, unittest.TestCase]) -> None:
        self._log, self._watchdog, self._tests = log, watchdog, tests
        self._ids = {id(test): name for name, test in tests.items()}
        self._watch = ExitStack()
        self._clock = time.perf_counter
        self._started = self._clock()

    def startTest(self, test: unittest.TestCase) -> None:  # noqa: N802
        super().startTest(test)
        self._log.write("begin", id=self._ids[id(test)])
        self._started = self._clock()
        self._watch.enter_context(self._watchdog.watching(self._ids[id(test)]))

    def stopTest(self, test: unittest.TestCase) -> None:  # noqa: N802
        self._watch.close()
        super().stopTest(test)

    def addSuccess(self, test: unittest.TestCase) -> None:  # noqa: N802
        super().addSuccess(test)
        self._record(test, "passed")

    def addFailure(self, test: unittest.TestCase, err: Any) -> None:  # noqa: N802
        super().addFailure(test, err)
        self._record(test, "failed", *describe(err[1]))

    def addError(self, test: unittest.TestCase, err: Any) -> None:  # noqa: N802
        super().addError(test, err)
        self._record(test, "failed" if id(test) in self._ids else "error", *describe(err[1]))

    def addSubTest(self, test: unittest.TestCase, subtest: Any, err: Any) -> None:  # noqa: N802
        super().addSubTest(test, subtest, err)
        if err:
            message, detail = describe(err[1])
            self._record(test, "failed", message + subtest.id()[len(test.id()) :], detail)

    def addSkip(self, test: unittest.TestCase, reason: str) -> None:  # noqa: N802
        super().addSkip(test, reason)
        self._record(getattr(test, "test_case", test), "skipped", reason)

    def addExpectedFailure(self, test: unittest.TestCase, err: Any) -> None:  # noqa: N802
        super().addExpectedFailure(test, err)
        self._record(test, "skipped", "expected to fail")

    def addUnexpectedSuccess(self, test: unittest.TestCase) -> None:  # noqa: N802
        super().addUnexpectedSuccess(test)
        self._record(test, "failed", "it passed, but was expected to fail")

    def _record(self, test: Any, outcome: str, message: str = "", detail: str = "") -> None:
        seconds = round(self._clock() - self._started, 4)
        for name in [self._ids[id(test)]] if id(test) in self._ids else self._sharing(test):
            self._log.result(name, outcome, message, detail, seconds=seconds)

    def _sharing(self, fixture: Any) -> list[str]:
        """The tests of a fixture, which unittest names as in `setUpClass (module.Class)`."""
        owner = fixture.id().partition(" (")[2][:-1]
        kinds = {name: type(test) for name, test in self._tests.items()}
        return [
            name
            for name, kind in kinds.items()
            if owner in (kind.__module__, f"{kind.__module__}.{kind.__qualname__}")
        ]
