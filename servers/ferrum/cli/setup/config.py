"""A client's settings file, and Ferrum's record of having written to it."""

import hashlib
import json
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ferrum.cli.setup import jsonc
from ferrum.cli.setup.clients import CLIENTS, Client, Folders
from ferrum.cli.setup.document import Document
from ferrum.cli.setup.entry import Entry, is_ferrum
from ferrum.cli.setup.files import Change, TextFile
from ferrum.client.errors import InvalidArgumentError
from ferrum.client.home import data_folder
from ferrum.core.settings import user_file


@dataclass
class Config:
    """It is read on first use, which raises InvalidArgumentError if it doesn't parse."""

    client: Client
    path: Path
    environ: Mapping[str, str]
    in_project: bool = False

    @cached_property
    def servers(self) -> dict[str, Any]:
        """Every server in the file, by name."""
        servers = self._document.data.get(self.client.table)
        if not isinstance(servers, dict | None):
            raise InvalidArgumentError(
                f"{self.client.table} in {self.path} must list servers by name; mend it"
            )
        return servers or {}

    @property
    def entries(self) -> dict[str, Entry]:
        """Those that are Ferrum's."""
        return _ours(self.servers)

    @property
    def recorded(self) -> bool:
        """Whether `ferrum connect` wrote to it."""
        return bool(self._record.data)

    def as_written(self, name: str) -> bool:
        """Whether an entry is as Ferrum left it."""
        return _digest([name, self.servers[name]]) in self._record.data.get("digests", [])

    @property
    def flaw(self) -> str:
        """What Ferrum can read in the file, and its client may not."""
        file = self._document.file
        if file.stored.encoding != "utf-8":
            return f"{self.path} is in {file.stored.encoding}; {self.client.title} expects UTF-8."
        found = set() if self.client.is_toml else jsonc.extras(file.text)
        if extras := " and ".join(sorted(found - self.client.json_extras)):
            return f"{self.path} has {extras}, which {self.client.title} may refuse."
        return ""

    def without(self, names: Collection[str]) -> dict[str, Any]:
        return {name: server for name, server in self.servers.items() if name not in names}

    def changes(self, servers: dict[str, Any]) -> tuple[Change, Change]:
        """What gives the file these servers, and what brings the record up to date.

        A table or a file that was made for Ferrum goes again with its last server.
        """
        file, data, table = self._document.file, self._document.data, self.client.table
        record = {"made_file": not os.path.lexists(self.path), "made_table": table not in data}
        record |= self._record.data
        wanted = data | {table: servers}
        if not servers and record["made_table"]:
            del wanted[table]
        text = file.text if servers == self.servers else self._document.text_for(wanted)
        made = self.recorded and record["made_file"] and not self.path.is_symlink()
        gone = (made or file.data is None) and text.strip() in ("", "{}")
        # A copy in a project could be committed, with other servers' keys in it.
        backups = data_folder(self.environ) / "backups" if self.in_project else self.path.parent
        all_ours = gone and all(map(self.as_written, self.servers))
        change = Change(file, None if gone else text, None if all_ours else backups)
        if not (ours := _ours(servers)):
            return change, Change(self._record.file, None)
        place = {"client": self.client.name, "path": str(self.path), "in_project": self.in_project}
        digests = [
            _digest([name, entry])
            for name, entry in ours.items()
            if entry is not self.servers.get(name) or self.as_written(name)
        ]
        saved = json.dumps(record | place | {"digests": digests}, indent=2)
        return change, Change(self._record.file, saved + "\n")

    @cached_property
    def _document(self) -> Document:
        return Document(self.path, is_toml=self.client.is_toml)

    @cached_property
    def _record(self) -> "_Record":
        return _Record.read(_records(self.environ) / f"{_digest(str(self.path))[:16]}.json")


def known_configs(environ: Mapping[str, str]) -> list[Config]:
    """Every client's own file that exists, and every other that `ferrum connect` wrote to."""
    folders = Folders(environ)
    found = {
        path: Config(client, path, environ)
        for client in CLIENTS.values()
        for path in client.user_files(folders)
        if os.path.exists(path)
    }
    for file in sorted(_records(environ).glob("*.json")):
        if saved := _Record.read(file).data:
            path = Path(saved["path"])
            config = Config(CLIENTS[saved["client"]], path, environ, saved["in_project"])
            found.setdefault(path, config)
    return list(found.values())


@dataclass(frozen=True)
class _Record:
    file: TextFile
    data: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "_Record":
        """One that is damaged, or is of a client that this version doesn't know, is empty."""
        file = TextFile.read(path)
        try:
            match data := json.loads(file.text):
                case {"client": str(name), "path": str(), "in_project": bool()} if name in CLIENTS:
                    return cls(file, data)
        except ValueError:
            pass
        return cls(file, {})


def _records(environ: Mapping[str, str]) -> Path:
    # Beside the settings, so that `ferrum uninstall` finds them whatever FERRUM_HOME is.
    return user_file(environ).with_name("connections")


def _ours(servers: dict[str, Any]) -> dict[str, Entry]:
    return {name: entry for name, entry in servers.items() if is_ferrum(entry)}


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()
