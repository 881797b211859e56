"""The files, tests and names that a task's text speaks of."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

from ferrum.api.coding.v1.testing_pb2 import TestResult
from ferrum.client import PreconditionError
from ferrum.engines.suites import is_test
from ferrum.services.agent.frozen import is_under
from ferrum.services.agent.task_list import Task
from ferrum.services.agent.verify.outcomes import Outcomes

_PATH = re.compile(r"(?<![\w./-])((?:[\w.-]+/)*[\w-][\w.-]*\.[A-Za-z]\w{0,4})((?:::\w+)*)")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_LOOKS_LIKE_CODE = re.compile(r"`[^`]+`|\b\w+(?=\()|\b\w*(?:_|[a-z][A-Z])\w*")
_ALL_FAILING_TESTS = re.compile(
    r"\b(failing|broken|red) tests?\b|\b(tests?|suite) (to )?pass", re.I
)
_ASKS_FOR_REPAIR = re.compile(r"\b(fix|mend|repair|correct|debug|implement|bug|broken|wrong)", re.I)
_ASKS_FOR_A_TEST = re.compile(
    r"\b(add|write)( (an?|new|more|unit|regression))* (test|case)s?\b", re.I
)
_NOT_WRITTEN_YET = re.compile(r"NotImplementedError|cannot import name|module .* has no attribute")


def names_in(text: str) -> list[str]:
    return list(dict.fromkeys(_NAME.findall(text)))


def code_names_in(text: str) -> list[str]:
    """The names that are written as code: in backticks, called, or with `_` or inner capitals."""
    return names_in(" ".join(_LOOKS_LIKE_CODE.findall(text)))


def paths_in(text: str, files: Collection[str]) -> list[str]:
    """The paths in a text. One that only one file ends with stands for that file."""
    return list(dict.fromkeys(_locate(path, files) for path, _ in _PATH.findall(text)))


def missing_module(message: str) -> str:
    """The module that an error says is missing, if that is what it says."""
    found = re.search(r"No module named '([\w.]+)'", message)
    return found[1] if found else ""


def given_tests(task: Task, files: Collection[str]) -> list[str]:
    """The tests of its `test:` line."""
    tests = []
    for named in task.tests:
        path, separator, test = named.partition("::")
        path = _locate(path, files)
        if not any(is_under(file, path) for file in files):
            raise PreconditionError(
                f"its test {named} isn't in the last commit; commit it, or correct `test:`"
            )
        tests.append(path + separator + test)
    return tests


def mentioned_tests(task: Task, files: Collection[str], baseline: Outcomes) -> list[str]:
    """The tests that its text names; or else those, failing already, that are plainly about it."""
    if _ASKS_FOR_A_TEST.search(task.text):
        return []
    located = [(_locate(path, files), test) for path, test in _PATH.findall(task.text)]
    words = set(names_in(task.text))
    if by_id := [path + test for path, test in located if test and path in files]:
        return by_id
    named = [id for id in baseline.tests if "::" in id and _function(id) in words - {"test"}]
    if named := named or [path for path, _ in located if path in files and is_test(path)]:
        return named
    code = code_names_in(task.text)
    related = [test for test in baseline.failures() if _is_about(test, code, words)]
    if not _ASKS_FOR_REPAIR.search(task.title):
        # A new feature of a function isn't proved by mending an old failure of it.
        related = [test for test in related if _NOT_WRITTEN_YET.search(test.message)]
    if not related and _ALL_FAILING_TESTS.search(task.text):
        related = baseline.failures()
    return [test.id for test in related]


def could_be_about(task: Task, test_id: str) -> bool:
    """Whether the mending of an old failure may be what a task with no tests of its own meant."""
    stems = [
        {word[:5] for word in re.findall("[a-z]{3,}", text.lower())} - {"test", "tests", "the"}
        for text in (task.text, test_id)
    ]
    return bool(_ASKS_FOR_REPAIR.search(task.title) or stems[0] & stems[1])


def _function(test_id: str) -> str:
    return test_id.partition("[")[0].rpartition("::")[2]


def _is_about(test: TestResult, code_names: list[str], words: set[str]) -> bool:
    failure = f"{_function(test.id)} {test.message} {test.detail}"
    return _function(test.id).removeprefix("test_") in words or any(
        re.search(rf"\btest_{name}(\b|_)|\b{name}[(']", failure) for name in code_names
    )


def _locate(path: str, files: Collection[str]) -> str:
    path = path.removeprefix("./")
    if path in files:
        return path
    ending = PurePosixPath(path.lower()).parts
    found = [file for file in files if PurePosixPath(file.lower()).parts[-len(ending) :] == ending]
    return found[0] if len(found) == 1 else path
