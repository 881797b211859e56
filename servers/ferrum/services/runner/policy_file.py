"""The policy file: keys for every job, and a table for each repository that differs."""

import difflib
import os
import re
import shlex
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from ferrum.client import InvalidArgumentError
from ferrum.core.settings import SANDBOXES
from ferrum.core.text import read_document
from ferrum.services.runner.limits import KIB, MIB, Limits, readable_size
from ferrum.services.runner.policy import Policy

REPOSITORIES = "repository"

_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?")
# Both streams and the artifacts travel in one message, and replacement characters take 3 bytes.
_HIGHEST = {"max_output": 512 * KIB, "max_artifacts": 12 * MIB, "max_seconds": 86400}
_LEAST_MEMORY = 32 * MIB


def load_policy(file: Path, checkout: Path | None = None) -> Policy:
    """The policy for jobs in `checkout`. Raises InvalidArgumentError, naming the fault."""
    return parse_policy(read_document(file) if os.path.lexists(file) else "", file, checkout)


def parse_policy(text: str, file: Path, checkout: Path | None) -> Policy:
    try:
        shared = tomllib.loads(text)
        repositories = _repositories(shared.pop(REPOSITORIES, {}))
        policy = _with(Policy(), shared)
        every = [policy]
        for folder, table in sorted(repositories, key=lambda entry: entry[0]):
            if "storage" in table:
                raise ValueError("storage is for all repositories together; put it at the top")
            changed = _with(policy, table)  # every table is checked, whichever applies
            every.append(changed)
            if checkout and checkout.is_relative_to(folder):
                policy = changed
        _refuse_planted_links(policy, [path for one in every for path in one.writable])
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"the policy {file} is wrong: {error}") from None
    return policy


def real_path(text: str) -> Path:
    """Raises ValueError unless the path is absolute, or begins with ~."""
    return Path(os.path.realpath(_absolute(text)))


def _absolute(text: str) -> Path:
    if not os.path.isabs(path := os.path.expanduser(text)):
        raise ValueError(f"{text!r} must be an absolute path")
    return Path(os.path.abspath(path))


def _refuse_planted_links(policy: Policy, writable: list[Path]) -> None:
    """A job could point a link in a writable place anywhere, and with it a grant."""
    places = [os.path.realpath(path) for path in writable]
    for path in (*policy.readable, *policy.writable) if places else ():
        for link in _links_to(path) if os.path.exists(path) else ():
            if any(map(link.is_relative_to, places)):
                raise ValueError(f"{path} follows the link {link}, which jobs can change")


def _links_to(path: Path) -> Iterator[Path]:
    """Every link that is followed on the way to a path that exists."""
    for step in filter(Path.is_symlink, (*path.parents, path)):
        yield (link := step.parent.resolve() / step.name)
        yield from _links_to(link.parent / link.readlink())


def _repositories(tables: object) -> list[tuple[Path, dict[str, Any]]]:
    if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
        raise ValueError(f'a repository\'s keys go under [{REPOSITORIES}."/its/path"]')
    return [(real_path(folder), table) for folder, table in tables.items()]


def _with(policy: Policy, table: Mapping[str, object]) -> Policy:
    """A list adds to what is there, and any other value replaces it."""
    for key, saved in table.items():
        if key not in _READERS:
            close = difflib.get_close_matches(key.lower(), _READERS, n=1)
            hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(_READERS)}"
            raise ValueError(f"there is no key {key!r}; {hint}")
        try:
            value = _READERS[key](saved)
        except ValueError as error:
            raise ValueError(f"{key}: {error}") from None
        if key in _HIGHEST and value > _HIGHEST[key]:
            raise ValueError(f"{key} can be at most {_amount(key, _HIGHEST[key])}")
        if key == "max_memory" and value < _LEAST_MEMORY:
            raise ValueError(f'{key} must be at least "32 MiB"; a number alone is in bytes')
        if key.startswith("max_"):
            policy = replace(policy, limits=replace(policy.limits, **{key[4:]: value}))
        else:
            merged: Any = (*getattr(policy, key), *value) if isinstance(value, tuple) else value
            policy = replace(policy, **{key: merged})
    return policy


def _amount(key: str, value: int) -> str:
    return f"{value:,}" if key == "max_seconds" else readable_size(value)


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{value!r} must be text")
    return value


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{value!r} must be true or false, without quotes")
    return value


def _count(value: object) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not 0 < value < 2**62:
        raise ValueError(f"{value!r} must be a whole number above 0, without quotes")
    return value


def _size(value: object) -> int:
    if not isinstance(value, str):
        return _count(value)
    if not (parts := _SIZE.fullmatch(value.strip().lower()[:30])):
        raise ValueError(f'{value!r} must be a size such as "512 MiB" or "2 GB"')
    power = " kmgt".index(parts[2] or " ")
    return _count(int(float(parts[1]) * (1024 if parts[3] else 1000) ** power))


def _command(text: str) -> str:
    if not shlex.split(text):
        raise ValueError("a command can't be empty")
    return text


def variable_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_*][\w*]*", text):
        shown = re.sub("=.*", "=…", text, flags=re.DOTALL)
        raise ValueError(f"{shown!r} must be a variable's name alone, such as DATABASE_URL")
    return text


def _sandbox(value: object) -> str:
    if (name := _text(value).lower()) not in SANDBOXES:
        raise ValueError(f"{value!r} must be one of {', '.join(SANDBOXES)}")
    return name


def _list_of(read: Callable[[str], object]) -> Callable[[object], tuple[object, ...]]:
    def read_all(value: object) -> tuple[object, ...]:
        return tuple(read(_text(item)) for item in (value if isinstance(value, list) else [value]))

    return read_all


_READERS: dict[str, Callable[[object], Any]] = {
    "allowed_commands": _list_of(_command),
    "denied_commands": _list_of(_command),
    "network": _flag,
    "variables": _list_of(variable_name),
    "readable": _list_of(_absolute),
    "writable": _list_of(_absolute),
    **{f"max_{limit.name}": _size for limit in fields(Limits)},
    "max_seconds": _count,
    "max_processes": _count,
    "sandbox": _sandbox,
    "image": _text,
    "kernel": lambda value: str(real_path(_text(value))),
    "storage": _size,
}
