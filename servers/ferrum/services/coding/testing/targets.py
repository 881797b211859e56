"""The files, folders and test ids that a request names."""

import os
from collections.abc import Iterable
from pathlib import Path

from ferrum.client.errors import InvalidArgumentError, NotFoundError, PermissionDeniedError


def parse_targets(paths: Iterable[str], workspace: Path) -> list[str]:
    """Each as a path relative to the workspace, followed by any `::name` that it had."""
    return list(dict.fromkeys(_parse(path, workspace) for path in paths))


def file_of(target: str) -> str:
    return target.partition("::")[0]


def as_argument(target: str) -> str:
    """A spelling that no program takes for an option, or for a file of options."""
    return f"./{target}" if target[0] in "-@+" else target


def _parse(target: str, workspace: Path) -> str:
    path, separator, name = target.partition("::")
    if not path:
        raise InvalidArgumentError(
            f"{target!r} names no file; use a path, or an id such as tests/test_a.py::test_b",
            field="paths",
        )
    real = Path(os.path.realpath(workspace / path))
    if not real.is_relative_to(workspace):
        raise PermissionDeniedError(f"{path} is outside the workspace {workspace}", field="paths")
    if not os.path.exists(real):
        raise NotFoundError(
            f"{path} does not exist in {workspace}; `paths` takes no options", field="paths"
        )
    return real.relative_to(workspace).as_posix() + separator + name
