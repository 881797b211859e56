"""A graph in a file that the user names."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from ferrum.client import InvalidArgumentError, NotFoundError, UnavailableError
from ferrum.core.database import Database
from ferrum.core.database.sqlite import Sqlite
from ferrum.services.graph.migrations import MIGRATIONS
from ferrum.services.graph.storage.pool import WAIT_SECONDS


def database_at(path: str | os.PathLike[str]) -> Database:
    """Refuses a file that holds anything else, before anything is written to it or beside it."""
    if os.fspath(path) == ":memory:" or "\0" in os.fspath(path):
        raise InvalidArgumentError(f"{path!r} isn't a file's path; for a graph in memory give none")
    file = Path(path).expanduser().resolve()
    try:
        if file.exists() and not file.is_file():
            kind = "a folder" if file.is_dir() else "not a regular file"
            raise InvalidArgumentError(f"{file} is {kind}; name a file, such as tasks.graph")
        if not file.parent.is_dir():
            raise NotFoundError(f"there is no folder {file.parent}; create it first")
        version = _version(file) if file.exists() and file.stat().st_size else 0
    except (OSError, sqlite3.Error) as error:
        raise UnavailableError(f"{file} can't be opened: {error}") from error
    # Even a migration with nothing to do would wait for a transaction in another process.
    migrations = () if version == len(MIGRATIONS) else MIGRATIONS
    # By its stem alone, the lock of `poetry.graph` would be `poetry.lock`.
    return Database(Sqlite(file, stem=file.name), "graph", migrations)


def _version(file: Path) -> int:
    with closing(sqlite3.connect(file, timeout=WAIT_SECONDS)) as connection:
        try:
            names = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        except sqlite3.Error as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_NOTADB:
                raise
        else:
            if not names:
                return 0
            if {"schema_versions", "node_terms"} <= names:
                [(version,)] = connection.execute("SELECT max(version) FROM schema_versions")
                return int(version)
    raise InvalidArgumentError(f"{file} isn't a Ferrum graph; name a graph's file, or a new one")
