"""Changing one repository's table in the policy file, and leaving the rest of its text alone."""

import os
from pathlib import Path
from typing import Any

import filelock
import tomlkit

from ferrum.api.runner.v1.runner_pb2 import Allowance
from ferrum.client import InvalidArgumentError
from ferrum.client.home import private_folder
from ferrum.core.text import read_document
from ferrum.services.runner.policy_file import REPOSITORIES, parse_policy, real_path, variable_name

_LISTS = ("variables", "readable", "writable")


def allow(file: Path, checkout: Path, allowance: Allowance, *, revoke: bool) -> None:
    if not revoke:
        _check(allowance, checkout, file.parent)
    with filelock.FileLock(private_folder(file.parent, "locks") / "policy"):
        text = read_document(file) if os.path.lexists(file) else ""
        parse_policy(text, file, checkout)
        document: Any = tomlkit.parse(text)
        tables = document.setdefault(REPOSITORIES, tomlkit.table(is_super_table=True))
        name = next((name for name in tables if real_path(name) == checkout), str(checkout))
        table = tables.setdefault(name, tomlkit.table())
        if revoke:
            _take_from(table, allowance)
        else:
            _add_to(table, allowance)
        if not table:
            del tables[name]
        if not tables:
            del document[REPOSITORIES]
        parse_policy(changed := tomlkit.dumps(document), file, checkout)
        _save(Path(os.path.realpath(file)), changed)


def _check(allowance: Allowance, checkout: Path, data_folder: Path) -> None:
    try:
        for name in allowance.variables:
            variable_name(name)
    except ValueError as error:
        raise InvalidArgumentError(
            f"{error}; its value comes from the caller", field="allowance.variables"
        ) from None
    for text in (*allowance.readable, *allowance.writable):
        path = Path(os.path.realpath(text))
        problems = {
            "isn't an absolute path": not os.path.isabs(text),
            "doesn't exist": not os.path.exists(path),
            "is the whole file system; name the folders that are needed": path == path.parent,
            "holds Ferrum's own data, which no job sees": path.is_relative_to(data_folder),
            "is in the workspace, which a job reads already and changes by `apply_changes`": (
                path.is_relative_to(checkout)
            ),
        }
        for problem, found in problems.items():
            if found:
                raise InvalidArgumentError(f"{text} {problem}", field="allowance")


def _add_to(table: Any, allowance: Allowance) -> None:
    if allowance.network:
        table["network"] = True
    for key in _LISTS:
        for item in getattr(allowance, key):
            if not isinstance(table.get(key), list):
                table[key] = _items(table, key)
            if item not in table[key]:
                table[key].append(item)


def _take_from(table: Any, allowance: Allowance) -> None:
    everything = allowance == Allowance()
    if (everything or allowance.network) and table.get("network"):
        del table["network"]
    for key in _LISTS:
        if key not in table:
            continue
        unwanted = {_identity(key, item) for item in getattr(allowance, key)}
        kept = [item for item in _items(table, key) if _identity(key, item) not in unwanted]
        if everything or not kept:
            del table[key]
        elif kept != _items(table, key):
            table[key] = kept


def _identity(key: str, item: str) -> str:
    """The same for every spelling of one path."""
    return item if key == "variables" else os.path.realpath(os.path.expanduser(item))


def _items(table: Any, key: str) -> list[str]:
    value = table.get(key, [])
    return [value] if isinstance(value, str) else list(value)


def _save(file: Path, text: str) -> None:
    draft = file.with_name(f".{file.name}.new")
    with draft.open("w", encoding="utf-8") as opened:
        opened.write(text)
        opened.flush()
        os.fsync(opened.fileno())
    draft.replace(file)
