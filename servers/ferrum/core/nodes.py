"""A node is a data folder. Several can share one PostgreSQL database, but no file."""

import asyncio
import os
import re
import secrets
import socket
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from ferrum.client import CallContext
from ferrum.client.home import written_once
from ferrum.core.settings import STRONGER_SANDBOXES, Settings
from ferrum.core.trees import remove_tree

NAME_FILE = "node"


@dataclass(frozen=True)
class Shift:
    """The terms on which a process does the work of other processes."""

    context: CallContext
    """Has this machine's PATH and keys, and as its roots the clones that may lend toolchains."""
    is_worker: bool = False
    """If not, it stands in only while there is no worker."""
    at_once: int = 0

    def on_behalf_of(self, submitter: CallContext) -> CallContext:
        """The rights of a caller on another node, with the programs of this one."""
        sandbox = (submitter if submitter.sandbox in STRONGER_SANDBOXES else self.context).sandbox
        environment = self.context.environment
        variables = self.context.variables
        return replace(submitter, sandbox=sandbox, environment=environment, variables=variables)


def node_name(settings: Settings) -> str:
    """Made on first use, and kept wherever the data folder moves."""
    return _name_in(settings.home)


def is_here(settings: Settings, node: str) -> bool:
    """In SQLite, whatever another node began came with a backup, and is now this one's."""
    return not settings.database_url or node in ("", node_name(settings))


async def place_for(settings: Settings, folder: str, name: str) -> Path:
    """For a clone of this process. Those of processes that were killed go first."""
    import psutil  # which listing tools needn't load

    for clone in settings.folder(folder).iterdir():
        owner = clone.name.partition("-")[0]
        if owner.isdigit() and not psutil.pid_exists(int(owner)):
            with suppress(OSError):
                await asyncio.to_thread(remove_tree, clone)
    return settings.folder(folder) / f"{os.getpid()}-{name}"


@lru_cache
def _name_in(home: Path) -> str:
    host = "-".join(re.findall("[a-z0-9]+", socket.gethostname().partition(".")[0].lower()))
    return written_once(home / NAME_FILE, f"{host[:24] or 'node'}-{secrets.token_hex(4)}").strip()
