"""What a tree's manifests say: its npm packages and workspaces, and its Go modules."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from ferrum.client.errors import InvalidArgumentError
from ferrum.core.text import read_document
from ferrum.engines.globs import compile_glob

_NOT_THE_PROJECTS = frozenset({".git", "node_modules", "site-packages", "__pycache__"})
_ONLY_IF_NAMED = frozenset({"vendor", "testdata", "dist", "target"})


def own_files(top: Path, hidden: bool = False, named: Iterable[str] = ()) -> Iterator[str]:
    """Regular files, by their relative path. None is reached through a link."""
    passed_over = _NOT_THE_PROJECTS | _ONLY_IF_NAMED.difference(named)
    pending = [""]
    while pending:
        try:
            with os.scandir(top / (folder := pending.pop())) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError:
            continue
        if any(entry.name == "pyvenv.cfg" for entry in entries):
            continue
        for entry in entries:
            if entry.is_file(follow_symlinks=False):
                yield folder + entry.name
            elif (
                entry.is_dir(follow_symlinks=False)
                and entry.name not in passed_over
                and (hidden or entry.name[0] != ".")
            ):
                pending.append(f"{folder}{entry.name}/")


def matches(globs: Iterable[str], path: str) -> bool:
    return any(compile_glob(glob.removeprefix("./"))(path) for glob in globs)


def folders_with(name: str, top: Path) -> list[str]:
    paths = map(PurePosixPath, own_files(top))
    return sorted(str(path.parent) for path in paths if path.name == name)


def package_json(folder: Path) -> dict[str, Any]:
    file = folder / "package.json"
    if not file.exists() or not file.resolve().is_relative_to(folder):
        return {}
    try:
        package = json.loads(read_document(file))
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"{file} is not valid JSON: {error}") from error
    return package if isinstance(package, dict) else {}


def script(folder: Path, name: str = "test") -> str:
    scripts = package_json(folder).get("scripts")
    line = scripts.get(name) if isinstance(scripts, dict) else None
    return line if isinstance(line, str) and "no test specified" not in line else ""


def workspaces(top: Path) -> list[str]:
    """The folders that package.json or pnpm-workspace.yaml lists."""
    match package_json(top).get("workspaces"):
        case list(listed) | {"packages": list(listed)}:
            globs = [one for one in listed if isinstance(one, str)]
        case _:
            globs = _pnpm_globs(top / "pnpm-workspace.yaml")
    wanted = [glob.removeprefix("./").rstrip("/") for glob in globs if glob[:1] != "!"]
    unwanted = [glob[1:].removeprefix("./").rstrip("/") for glob in globs if glob[:1] == "!"]
    return [
        folder
        for folder in (folders_with("package.json", top) if wanted else ())
        if folder != "." and matches(wanted, folder) and not matches(unwanted, folder)
    ]


def _pnpm_globs(file: Path) -> list[str]:
    if file.is_symlink() or not file.is_file():
        return []
    block = re.search(r"^packages:.*\n((?:[ \t#-].*\n|\n)*)", read_document(file) + "\n", re.M)
    return re.findall(r"""^\s*-\s*['"]?([^'"#\s]+)""", block[1] if block else "", re.M)
