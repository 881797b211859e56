"""The stat cache: what each folder of a tree was like when it was last taken."""

import os
import sqlite3
from typing import NamedTuple


class Known(NamedTuple):
    rules: bytes
    """A hash of all that `ignored` depends on."""
    ignored: bytes
    """The names that the rules match, each followed by a NUL."""
    state: bytes
    """A hash of all that the listing depends on; empty if the folder must be looked at again."""
    stamps: bytes
    """One for each entry of the listing."""
    key: bytes
    digest: bytes
    files: int
    """Directly in it, as with `size`."""
    size: int


REMEMBER = "INSERT OR REPLACE INTO folders VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"


def recall(connection: sqlite3.Connection, tree: bytes) -> dict[str, Known]:
    rows = connection.execute("SELECT * FROM folders WHERE tree = ?", [tree])
    return {os.fsdecode(row[1]): Known._make(row[2:]) for row in rows}


def forget_missing_trees(connection: sqlite3.Connection) -> None:
    trees = connection.execute("SELECT DISTINCT tree FROM folders").fetchall()
    missing = [row for row in trees if not os.path.isdir(row[0])]
    with connection:
        connection.executemany("DELETE FROM folders WHERE tree = ?", missing)
