"""The entry point: choose pytest or unittest, make the project importable, and run."""

from __future__ import annotations

import gc
import glob
import importlib.util
import os
import sys
from typing import Any

from . import patches
from .discovery import find_test_files, is_named_for_pytest, needs_pytest, uses_unittest
from .events import FOLDER, WORKSPACE, Log

_DECLARATIONS = ("*.toml", "*.ini", "setup.*", "requirements*", "environment.y*", "conftest.py")


def main() -> None:
    log = Log()
    sys.path[0] = FOLDER
    paths = list(dict.fromkeys(target.partition("::")[0] for target in log.request["targets"]))
    files = [
        file
        for path in paths or ["."]
        for file in (find_test_files(path) if os.path.isdir(path) else [path])
    ]
    framework = log.request["framework"] or _choose(files)
    log.write("start", framework=framework)
    if framework == "pytest":
        code = _run_pytest(log, paths)
    else:
        from . import unittest_runner

        _put_project_first()
        code = unittest_runner.run(log, list(dict.fromkeys(files)))
    log.write("patches", names=patches.of_the_runner())
    log.write("end")
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        if not stream.closed:
            stream.flush()
    # An ordinary exit would wait for any thread that a test left running.
    os._exit(code)


def _choose(files: list[str]) -> str:
    if any(map(needs_pytest, files)):
        return "pytest"
    # Left to itself, pytest would pass over a file such as tests.py.
    if any(uses_unittest(file) for file in files if not is_named_for_pytest(file)):
        return "unittest"
    return "pytest" if importlib.util.find_spec("pytest") else "unittest"


def _run_pytest(log: Log, paths: list[str]) -> int:
    # Loading pytest makes many objects and little garbage. The plugin turns this on again.
    gc.disable()
    borrowed = importlib.util.find_spec("pytest") is None
    if borrowed:
        sys.path.append(os.environ["FERRUM_PYTEST_PATH"])
    try:
        import pytest
    except Exception as error:
        if not borrowed:
            raise
        sys.exit(
            f"the tests need pytest, and Ferrum's doesn't run on the project's Python ({error}); "
            "install pytest in the project's environment"
        )
    if "VIRTUAL_ENV" not in os.environ and not any(map(glob.glob, _DECLARATIONS)):
        # The plugins here are Ferrum's, not the project's, and are a third of a small run's time.
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    _put_project_first()
    options = ["-p", f"{__package__}.pytest_plugin", f"--rootdir={WORKSPACE}", "--tb=short", "-q"]
    options += ["--continue-on-collection-errors", "--maxfail=0", "--color=no"]
    ferrums = os.path.join(os.environ.get("FERRUM_PYTEST_PATH", ""), "pytest", "__init__.py")
    if not borrowed and os.path.realpath(ferrums) == os.path.realpath(pytest.__file__):
        _leave_plugins_as_compiled(pytest.Config)
        options += ["-W", "ignore:Module already imported so cannot be rewritten"]
    # With ./ before it, no path can be read as an option or as a file of options.
    return int(pytest.main([*options, *log.request["arguments"], *(f"./{one}" for one in paths)]))


def _leave_plugins_as_compiled(config_class: Any) -> None:
    """Keep pytest from rewriting the assertions in the packages of Ferrum's own plugins.

    A job can't save the result, so that would be done anew in each run, and would double a small
    run's time. pytest has no setting for it; should this method go, runs are only slower.
    """

    def mark_none(config: Any, hook: Any, *_: Any, **__: Any) -> None:
        config.pluginmanager.rewrite_hook = hook

    config_class._mark_plugins_for_rewrite = mark_none


def _put_project_first() -> None:
    """Let tests, and the programs that they start, import the tree before any installed copy."""
    folders, source = [WORKSPACE], os.path.join(WORKSPACE, "src")
    if os.path.exists(os.path.join(source, "__init__.py")):
        # It is a package, whose modules mustn't hide the standard library's.
        sys.path.append(source)
    elif os.path.isdir(source):
        folders.insert(0, source)
    sys.path[:0] = folders
    os.environ["PYTHONPATH"] = os.pathsep.join(folders)
