"""How paths and views look in SQL."""

import hashlib
import os
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

from sqlalchemy import ColumnElement, Table, and_, false, func, or_, true

from ferrum.services.knowledge.reach import View


def stored(path: Path) -> str:
    """Any name fits a text column, once it is percent-encoded."""
    return quote(os.fsencode(path.as_posix()))


def restored(text: str) -> Path:
    return Path(os.fsdecode(unquote_to_bytes(text)))


def key_of(library: str, path: Path) -> str:
    return hashlib.sha256(f"{library}\0{stored(path)}".encode()).hexdigest()


def within(table: Table, view: View) -> ColumnElement[bool]:
    """For a table that has a library and a path."""
    conditions: list[ColumnElement[bool]] = []
    if view.libraries is not None:
        conditions.append(table.c.library.in_(view.libraries))
    if view.roots is not None:
        # Not LIKE, which on SQLite takes no notice of letter case.
        prefixes = [stored(root).rstrip("/") + "/" for root in view.roots]
        under = (func.substr(table.c.path + "/", 1, len(one)) == one for one in prefixes)
        conditions.append(or_(false(), *under))
    return and_(true(), *conditions)
