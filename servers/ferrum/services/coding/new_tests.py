"""write_test: a test that no runner would find or could load is refused before it is written."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import TypeGuard

from ferrum.api.coding.v1.coding_pb2 import WriteTestRequest, WriteTestResponse
from ferrum.client.errors import InvalidArgumentError
from ferrum.services.coding import lines
from ferrum.services.coding.editing import write_file
from ferrum.services.coding.paths import Reach

_MAX_LISTED = 200
_TEST_FOLDER = re.compile(r"tests?|testing|specs?|__tests__|e2e", re.IGNORECASE)
# test_a.py, a_test.go, a.spec.ts, tests.py, conftest.py; ATest.java, TestA.java.
_TEST_STEM = re.compile(
    r"(?i:(.*[._-])?(test|spec)s?([._-].*|\d+)?|conftest)|.*[a-z\d](Tests?|Spec|IT)|[Tt]est[A-Z].*"
)


def write_test(request: WriteTestRequest, reach: Reach, locks: Path) -> WriteTestResponse:
    place = reach.locate_for_writing(request.path)
    path = PurePosixPath(place.name)
    named_as_test = _TEST_STEM.fullmatch(path.stem)
    if not named_as_test and not any(map(_TEST_FOLDER.fullmatch, path.parent.parts)):
        raise InvalidArgumentError(
            f"{place.name} isn't a test's path; name it like tests/test_{path.name}, "
            "or use write_file",
            field="path",
        )
    tests = []
    if path.suffix == ".py":
        module = _parse(request.content, place.name)
        tests = list(_tests_in(module.body))
        if named_as_test and path.stem != "conftest" and not _may_hold_tests(module):
            raise InvalidArgumentError(
                f"{place.name} would hold no test; define a function whose name begins with test",
                field="content",
            )
    written = write_file(place, request.content, locks)
    return WriteTestResponse(path=written.path, created=written.created, tests=tests[:_MAX_LISTED])


def _parse(source: str, name: str) -> ast.Module:
    try:
        return ast.parse(source.removeprefix(lines.BOM), name)
    except SyntaxError as error:
        raise InvalidArgumentError(
            f"{name} was not written: syntax error at line {error.lineno}: {error.msg}. "
            "If the syntax is newer than Ferrum's Python, use write_file.",
            field="content",
        ) from error
    except (RecursionError, MemoryError) as error:
        raise InvalidArgumentError(
            f"{name} was not written: it is nested too deeply", field="content"
        ) from error


def _tests_in(statements: list[ast.stmt], prefix: str = "") -> Iterator[str]:
    for node in statements:
        if isinstance(node, ast.ClassDef):
            yield from _tests_in(node.body, f"{prefix}{node.name}::")
        elif _is_test(node):
            yield prefix + node.name


def _is_test(node: ast.AST) -> TypeGuard[ast.FunctionDef | ast.AsyncFunctionDef]:
    return isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test")


def _may_hold_tests(module: ast.Module) -> bool:
    # A class may inherit its tests.
    return any(
        _is_test(node) or (isinstance(node, ast.ClassDef) and node.bases)
        for node in ast.walk(module)
    )
