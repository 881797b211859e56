"""Finds the project's code in places that belong to the test runner."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from types import FunctionType, MethodType, ModuleType

from .events import FOLDER, WORKSPACE

_RUNNERS = ("_pytest", "pytest", "pluggy", "unittest", "doctest", __package__)
_MAX_PATCHES = 50


def of_the_runner() -> list[str]:
    """Each as `NAME by FILE`."""
    found = set()
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in _RUNNERS and isinstance(module, ModuleType):
            for place, value in _members(name, module):
                if file := _file_in_project(value):
                    found.add(f"{place} by {file}")
    return sorted(found)[:_MAX_PATCHES]


def among_hooks(hooks: Iterable[tuple[str, object]]) -> list[str]:
    files = ((name, _file_in_project(function)) for name, function in hooks)
    return sorted({f"the hook {name} by {file}" for name, file in files if file})


def _members(name: str, module: ModuleType) -> Iterator[tuple[str, object]]:
    for attribute, value in list(vars(module).items()):
        yield f"{name}.{attribute}", value
        if issubclass(type(value), type) and vars(value).get("__module__") == name:
            for inner, member in list(vars(value).items()):
                yield f"{name}.{attribute}.{inner}", member


def _file_in_project(value: object) -> str:
    # By exact type, since isinstance and getattr would run the code of proxies.
    if type(value) in (classmethod, staticmethod, MethodType):
        value = value.__func__  # type: ignore[attr-defined]
    elif type(value) is property:
        value = value.fget
    file = value.__code__.co_filename if type(value) is FunctionType else ""
    if (
        not file.startswith(WORKSPACE + os.sep)
        or file.startswith(FOLDER)
        or "site-packages" in file
    ):
        return ""
    return os.path.relpath(file, WORKSPACE)
