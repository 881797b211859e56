"""Which files are tests."""

import re
from pathlib import PurePosixPath

_TEST_FOLDERS = frozenset({"test", "tests", "__tests__"})
_TEST_FILE = re.compile(r"test_.*|tests?\.\w+|.*[._](test|spec)\.\w+|.*Tests?\.\w+")


def is_test(path: str) -> bool:
    *folders, name = PurePosixPath(path).parts
    if "spec" in folders and not name.endswith(".py"):
        return True
    return bool(_TEST_FILE.fullmatch(name)) or not _TEST_FOLDERS.isdisjoint(map(str.lower, folders))
