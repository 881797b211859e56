"""Which files hold Python tests, and which framework they are written for."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

_SKIPPED_FOLDERS = ("node_modules", "build", "dist", "venv", "site-packages", "__pycache__")
_PYTEST_STYLE = re.compile(
    rb"^(\xef\xbb\xbf)?((import|from) pytest\b|(async )?def test|class Test\w*(\((object)?\))?:)",
    re.M,
)


def find_test_files(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        if "pyvenv.cfg" in names:
            folders.clear()
            continue
        folders[:] = sorted(one for one in folders if one[0] != "." and one not in _SKIPPED_FOLDERS)
        for name in sorted(names):
            if is_named_for_pytest(name) or fnmatchcase(name, "test*.py"):
                yield os.path.normpath(os.path.join(parent, name))


def is_named_for_pytest(file: str) -> bool:
    name = os.path.basename(file)
    return fnmatchcase(name, "test_*.py") or fnmatchcase(name, "*_test.py")


def needs_pytest(file: str) -> bool:
    if not os.path.isfile(file):
        return False
    if os.path.exists(os.path.join(os.path.dirname(file), "conftest.py")):
        return True
    with open(file, "rb") as source:
        return _PYTEST_STYLE.search(source.read()) is not None


def uses_unittest(file: str) -> bool:
    if not os.path.isfile(file):
        return False
    with open(file, "rb") as source:
        return b"TestCase" in source.read()
