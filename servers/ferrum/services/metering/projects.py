"""A workspace's project: the name of its folder when its repository was first seen."""

import os
from dataclasses import replace
from pathlib import Path

from sqlalchemy import select

from ferrum.client import CallContext, FerrumError
from ferrum.core.database import Database, Transaction
from ferrum.engines.repository import repository_keys
from ferrum.services.metering.labels import digest


class Projects:
    def __init__(self, store: Database, home: Path) -> None:
        self._store, self._home = store, home
        self._names: dict[str, str] = {}

    async def of(self, context: CallContext) -> str:
        """Empty unless the caller has exactly one root, which is or stands for a user's folder."""
        if len(context.roots) != 1:
            return ""
        folder = _top(context.stands_for or context.origin or context.roots[0], context)
        if folder.is_relative_to(self._home):
            return ""
        # Of a folder on another node, only the copy can say which repository it is.
        here = folder if os.path.isdir(folder) else context.roots[0]
        try:
            found = await repository_keys(here, replace(context, roots=(here, *context.roots)))
        except (FerrumError, OSError):
            found = []
        # A clone has its origin's first commit, and a path that means nothing.
        keys = [digest(key) for key in (*found[:-1], folder.as_uri())]
        if keys[0] not in self._names:
            self._names[keys[0]] = await self._store.write(lambda t: _name(t, keys, folder))
        return self._names[keys[0]]


def _top(folder: Path, context: CallContext) -> Path:
    """A part of a repository is charged to the whole, unless that is the home folder."""
    home = Path(context.environment.get("HOME", folder.anchor))
    above = (up for up in (folder, *folder.parents) if not home.is_relative_to(up))
    return next((up for up in above if os.path.lexists(up / ".git")), folder)


def _name(transaction: Transaction, keys: list[str], folder: Path) -> str:
    """A folder keeps its name when its first commit comes or changes. A namesake gets a suffix."""
    projects = transaction.tables["projects"]
    for key in keys:
        if name := transaction.sql.scalar(select(projects.c.name).filter_by(key=key)):
            break
    else:
        name = os.fsencode(folder.name or folder).decode(errors="replace")[:180]
        if transaction.sql.scalar(select(projects.c.key).filter_by(name=name)):
            name += f"-{keys[0][:6]}"
    for key in keys:
        transaction.insert_if_new(projects, key=key, name=name)
    return str(name)
