"""One server in a client's settings: how to write it, and how the client then starts it."""

import os
import shutil
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any

from ferrum.cli.setup import variables
from ferrum.cli.setup.clients import Client
from ferrum.client.errors import InvalidArgumentError, PreconditionError

Entry = dict[str, Any]

DEFAULT_NAME = "ferrum"


@dataclass(frozen=True, kw_only=True)
class Choice:
    """What the user asked a client to start."""

    servers: Sequence[str] = ()
    roots: Sequence[PurePath] = ()
    address: str = ""
    env_file: Path | None = None
    stated: Mapping[str, str] = field(default_factory=dict)
    """Variables to write even if they are secret."""
    environ: Mapping[str, str]

    @property
    def arguments(self) -> list[str]:
        words = ["mcp", *self.servers, *_root_options(self.roots)]
        if self.address:
            words += ["--connect", self.address]
        if self.env_file:
            words += ["--env-file", str(self.env_file)]
        return words

    @property
    def written(self) -> dict[str, str]:
        """The variables whose values go into the entry, besides PATH."""
        needed = variables.needed(self.environ).items()
        plain = {name: value for name, value in needed if not variables.is_secret(name, value)}
        return plain | dict(self.stated)

    @property
    def secrets(self) -> list[str]:
        """The variables that the server needs, and that must reach it some other way."""
        if self.env_file:
            return []
        if self.address:
            return [name for name in [variables.TOKEN] if name not in self.stated]
        names = [name for name in variables.needed(self.environ) if name not in self.written]
        placing = any(name.endswith("_ADDRESS") for name in self.written)
        return [name for name in names if name != variables.TOKEN or placing]


def program() -> Path:
    """The `ferrum` command of this installation."""
    schemes = (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user"))
    folders = os.pathsep.join(sysconfig.get_path("scripts", scheme) for scheme in schemes)
    if found := shutil.which("ferrum", path=folders):
        return Path(found)
    raise PreconditionError(f"the ferrum command is not in {folders}; install Ferrum again")


def build(client: Client, choice: Choice, old: Entry) -> Entry:
    """The entry for `choice`. Keys and variables that the user added to the `old` one stay."""
    path = [part for part in variables.search_path(choice.environ) if not _expands(client, part)]
    env = {"PATH": os.pathsep.join(path), **choice.written}
    command, args = str(program()), choice.arguments
    _require_literal(client, {word: word for word in (command, *args)} | choice.written)

    kept = _table(old, "env")
    kept.pop(variables.ROOTS, None)
    if option(old, "--connect") != [choice.address]:
        kept.pop(variables.TOKEN, None)  # a token is for one server only
    if client.reference:
        # A reference to a variable that isn't set would hide the value in an --env-file.
        kept = {name: value for name, value in kept.items() if value != client.reference % name}
        kept = {name: client.reference % name for name in choice.secrets} | kept
    if client.in_terminal and not (choice.roots or choice.address):
        # An empty list, so that saved roots don't draw the client away from its working folder.
        env[variables.ROOTS] = os.pathsep

    others = old if is_ferrum(old) else {}
    entry = {"command": command, "args": args, **client.defaults, **others}
    if client.forward_key and choice.secrets:
        forwarded = _list(others, client.forward_key)
        entry[client.forward_key] = forwarded + [n for n in choice.secrets if n not in forwarded]
    return entry | {"command": command, "args": args, "env": kept | env}


def is_ferrum(entry: object) -> bool:
    """Whether an entry runs `ferrum mcp`, whoever wrote it."""
    return (
        isinstance(entry, dict)
        and PureWindowsPath(str(entry.get("command"))).name.lower() in ("ferrum", "ferrum.exe")
        and arguments(entry)[:1] == ["mcp"]
    )


def arguments(entry: Entry) -> list[str]:
    return [str(word) for word in _list(entry, "args")]


def option(entry: Entry, flag: str) -> list[str]:
    """The values that an entry gives an option."""
    return [value for word, value in pairwise(_split(entry, flag)) if word == flag]


def local_roots(entry: Entry) -> list[str]:
    """The folders on this machine that an entry names."""
    return [] if option(entry, "--connect") else option(entry, "--root")


def with_roots(client: Client, entry: Entry, roots: Sequence[str]) -> Entry:
    _require_literal(client, {root: root for root in roots if root not in option(entry, "--root")})
    words = _split(entry, "--root")
    others = [word for last, word in pairwise(["", *words]) if "--root" not in (last, word)]
    return entry | {"args": others + _root_options(roots)}


def environment(client: Client, entry: Entry, own: Mapping[str, str]) -> dict[str, str]:
    """The variables that an entry gives its server, when the client's are `own`."""
    env = {name: own[name] for name in map(str, _list(entry, client.forward_key)) if name in own}
    for name, value in _table(entry, "env").items():
        referred = client.reference and value == client.reference % name
        env[name] = own.get(name, "") if referred else str(value)
    return env


def _root_options(roots: Sequence[PurePath | str]) -> list[str]:
    return [word for root in roots for word in ("--root", str(root))]


def _require_literal(client: Client, texts: Mapping[str, str]) -> None:
    """`texts` are keyed by what to call them, since some are secret."""
    for label, text in texts.items():
        if _expands(client, text):
            raise InvalidArgumentError(
                f"{client.title} would take the $ in {label} for a variable; "
                "rename it, or set it in a file and use --env-file"
            )


def _expands(client: Client, text: str) -> bool:
    return bool(client.expands and client.expands.search(text))


def _split(entry: Entry, flag: str) -> list[str]:
    """The arguments, with `flag=value` as two."""
    joined = f"{flag}="
    return [p for w in arguments(entry) for p in (w.split("=", 1) if w.startswith(joined) else [w])]


def _list(entry: Entry, key: str) -> list[Any]:
    return list(value) if isinstance(value := entry.get(key), list) else []


def _table(entry: Entry, key: str) -> dict[str, Any]:
    return dict(value) if isinstance(value := entry.get(key), dict) else {}
