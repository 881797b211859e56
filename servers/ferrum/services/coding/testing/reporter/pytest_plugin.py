"""Reports a pytest run. pytest-xdist loads it in each worker too.

PYTEST_DONT_REWRITE: it has no assertions, and looking for them takes time in every run.
"""

from __future__ import annotations

import gc
from collections.abc import Generator
from typing import Any

import pytest

from . import patches
from .events import Log, describe
from .watchdog import TimeLimitError, Watchdog

_MAX_PRINTED = 500


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests() -> None:
    """The project's code is about to load, and must find the garbage collector at work."""
    if hasattr(gc, "freeze"):  # PyPy lacks it
        gc.freeze()  # so that no collection has to go through pytest's own objects
    gc.enable()


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_Reporter())


def pytest_sessionfinish(session: pytest.Session) -> None:
    callers = vars(session.config.pluginmanager.hook).items()
    hooks = [(name, one.function) for name, caller in callers for one in caller.get_hookimpls()]
    Log().write("patches", names=patches.among_hooks(hooks))


class _Reporter:
    def __init__(self) -> None:
        self._log = Log()
        self._watchdog = Watchdog(self._log)
        self._import_errors: dict[str, BaseException] = {}
        self._unloaded: set[str] = set()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Generator[None, Any, None]:
        if not isinstance(collector, pytest.File):
            yield
            return
        collect, id = collector.collect, collector.nodeid

        def collect_or_fail() -> list[object]:
            try:
                with self._watchdog.watching(id, importing=True):
                    return list(collect())
            except pytest.Collector.CollectError as error:
                self._import_errors[id] = error.__cause__ or error
                raise
            except (Exception, SystemExit, TimeLimitError) as error:
                self._import_errors[id] = error
                # pytest would let SystemExit end the run.
                if isinstance(error, SystemExit):
                    raise pytest.Collector.CollectError(describe(error)[1]) from error
                raise

        collector.collect = collect_or_fail  # type: ignore[method-assign, assignment]
        self._log.write("begin", id=id)
        yield
        self._log.write("finish", id=id)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.passed:
            return
        self._unloaded.add(report.nodeid)
        if report.skipped:
            self._log.result(report.nodeid, "skipped", _reason(report))
        elif error := self._import_errors.get(report.nodeid):
            self._log.result(report.nodeid, "error", *describe(error))
        else:
            self._log.result(report.nodeid, "error", _summary(report), report.longreprtext)

    # Selecting here, and not by pytest's arguments, lets a run go on past an id that is wrong or
    # whose file can't be imported.
    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, None]:
        yield
        wanted = self._log.selected((item.nodeid for item in items), self._unloaded)
        items[:] = [item for item in items if item.nodeid in wanted]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        self._log.write("begin", id=item.nodeid)
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, None]:
        with self._watchdog.watching(item.nodeid):
            yield

    pytest_runtest_setup = pytest_runtest_teardown = pytest_runtest_call

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        id, seconds = report.nodeid, round(report.duration, 4)
        if report.failed:
            outcome = "failed" if report.when == "call" else "error"
            detail = report.longreprtext
            if printed := (report.capstdout + report.capstderr).strip():
                detail += f"\nprinted:\n{printed[-_MAX_PRINTED:]}"
            self._log.result(id, outcome, _summary(report), detail, seconds=seconds)
        elif report.skipped:
            self._log.result(id, "skipped", _reason(report), seconds=seconds)
        elif report.passed and report.when == "call" and not hasattr(report, "context"):
            # A report with a context is a subtest's, and says nothing of the test as a whole.
            self._log.result(id, "passed", seconds=seconds)


def _summary(report: pytest.TestReport | pytest.CollectReport) -> str:
    if crash := getattr(report.longrepr, "reprcrash", None):
        first, *rest = str(crash.message).splitlines() or [""]
        origins = [line.strip(" +") for line in rest if line.lstrip().startswith("+  ")]
        return ", ".join([first, *(line for line in origins if line.startswith("where "))][:2])
    lines = report.longreprtext.strip().splitlines() or [""]
    return next((line[1:].strip() for line in lines if line.startswith("E ")), lines[-1])


def _reason(report: pytest.TestReport | pytest.CollectReport) -> str:
    if isinstance(report.longrepr, tuple):
        return str(report.longrepr[2])
    return f"expected to fail: {getattr(report, 'wasxfail', '')}".rstrip(": ")
