"""Which files are tests, or have a say in how tests run."""

import re
from pathlib import PurePosixPath

_TEST_FOLDERS = frozenset({"test", "tests", "__tests__"})
_TEST_FILE = re.compile(r"test_.*|tests?\.\w+|.*[._](test|spec)\.\w+|.*Tests?\.\w+")
_RUN_SETTINGS = re.compile(
    r"conftest\.py|(site|user)customize\.py|.*\.pth|\.?pytest\.(ini|toml)|tox\.ini|noxfile\.py"
    r"|pyproject\.toml|setup\.(cfg|py)|ferrum\.toml|package\.json|.*\.config\.[cm]?[jt]s"
    r"|makefile|tasks\.md|\.git.*",
    re.IGNORECASE,
)


def is_test(path: str) -> bool:
    *folders, name = PurePosixPath(path).parts
    if "spec" in folders and not name.endswith(".py"):
        return True
    return bool(_TEST_FILE.fullmatch(name)) or not _TEST_FOLDERS.isdisjoint(map(str.lower, folders))


def is_frozen(path: str) -> bool:
    """Whether a file is a test, or has a say in how tests run."""
    return is_test(path) or bool(_RUN_SETTINGS.fullmatch(PurePosixPath(path).name))


def is_under(path: str, named: str) -> bool:
    """Whether `path` is what `named`, a file, folder or test id, refers to or contains."""
    folder = named.partition("::")[0]
    return folder == "." or f"{path}/".startswith(f"{folder}/")
