"""Which files are tests, or have a say in how tests run."""

import re
from pathlib import PurePosixPath

from ferrum.engines.suites import is_test

_RUN_SETTINGS = re.compile(
    r"conftest\.py|(site|user)customize\.py|.*\.pth|\.?pytest\.(ini|toml)|tox\.ini|noxfile\.py"
    r"|pyproject\.toml|setup\.(cfg|py)|ferrum\.toml|package\.json|.*\.config\.[cm]?[jt]s"
    r"|makefile|tasks\.md|\.git.*",
    re.IGNORECASE,
)


def is_frozen(path: str) -> bool:
    """Whether a file is a test, or has a say in how tests run."""
    return is_test(path) or bool(_RUN_SETTINGS.fullmatch(PurePosixPath(path).name))


def is_under(path: str, named: str) -> bool:
    """Whether `path` is what `named`, a file, folder or test id, refers to or contains."""
    folder = named.partition("::")[0]
    return folder == "." or f"{path}/".startswith(f"{folder}/")
