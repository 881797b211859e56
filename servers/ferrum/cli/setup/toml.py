"""Edits of TOML that leave all other text as it is."""

import difflib
import tomllib
from contextlib import suppress
from functools import reduce
from itertools import takewhile
from operator import getitem
from typing import Any

import tomlkit
from tomlkit.items import Array

NAME = "TOML"

Keys = tuple[str, ...]


def loads(text: str) -> Any:
    """Raises ValueError, which names the line."""
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        last = f"line {len(text.splitlines())}, the last"
        raise ValueError(str(error).replace("end of document", last)) from None


def put(text: str, keys: Keys, value: object) -> str:
    """Set a key of a table that exists."""
    if isinstance(value, dict):
        # Where tomlkit would put a table, it could part the next one from the comment above it.
        with suppress(tomllib.TOMLDecodeError):
            tomllib.loads(appended := _append(text, keys, value))
            return appended
        inline = tomlkit.inline_table()
        inline.update(value)
        value = inline
    document = tomlkit.parse(text)
    table = _table(document, keys[:-1])
    if isinstance(value, list) and isinstance(table.get(keys[-1]), Array):
        _revise(table[keys[-1]], value)
    elif keys[:-1] and keys[-1] not in table:
        table[keys[-1]] = value
        return _above_comments(text, document.as_string())
    else:
        table[keys[-1]] = value
    return document.as_string()


def remove(text: str, keys: Keys) -> str:
    """Take a key out. Comments after a table stay, since they are about the next one."""
    document = tomlkit.parse(text)
    del _table(document, keys[:-1])[keys[-1]]
    old, new = text.splitlines(keepends=True), document.as_string().splitlines(keepends=True)
    kept = []
    for kind, start, end, new_start, new_end in difflib.SequenceMatcher(
        None, old, new, autojunk=False
    ).get_opcodes():
        kept += new[new_start:new_end]
        if kind != "equal":
            tail = takewhile(_has_no_data, reversed(old[start:end]))
            kept.append("".join(reversed([*tail])).lstrip("\r\n"))
    rest = "".join(kept).rstrip("\n")
    return rest and rest + _ending(text)


def _above_comments(text: str, extended: str) -> str:
    """tomlkit adds a key below the comments after its table, which are about the next one."""
    old, new = text.splitlines(keepends=True), extended.splitlines(keepends=True)
    at = next((n for n, line in enumerate(old) if [line] != new[n : n + 1]), len(old))
    added = new[at : at + len(new) - len(old)]
    if old[:at] + added + old[at:] != new:
        return extended
    while at and _has_no_data(old[at - 1]):
        at -= 1
    return "".join(old[:at] + added + old[at:])


def _has_no_data(line: str) -> bool:
    return line.lstrip()[:1] in ("", "#")


def _append(text: str, keys: Keys, table: dict[str, Any]) -> str:
    nested = reduce(lambda inner, key: {key: inner}, reversed(keys), table)
    block = tomlkit.dumps(nested).strip("\n")
    return text.rstrip("\n") + f"\n\n{block}{_ending(text)}" if text.strip() else f"{block}\n"


def _revise(array: Array, wanted: list[Any]) -> None:
    """Items that stay keep their spelling and their comments."""
    opcodes = difflib.SequenceMatcher(None, [*map(repr, array.unwrap())], [*map(repr, wanted)])
    for kind, start, end, new_start, new_end in reversed(opcodes.get_opcodes()):
        if kind != "equal":
            for index in reversed(range(start, end)):
                del array[index]
            for offset, item in enumerate(wanted[new_start:new_end]):
                array.insert(start + offset, item)


def _table(document: Any, keys: Keys) -> Any:
    return reduce(getitem, keys, document)


def _ending(text: str) -> str:
    return text[len(text.rstrip("\n")) :]
