"""Whether what is stored can be read back. It migrates nothing and changes nothing."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sqlalchemy import Text, func, literal_column, select

from ferrum.client import FerrumError, PreconditionError
from ferrum.core.database import Database, Transaction
from ferrum.core.database.migrations import APPLIED, refuse_newer, version_of
from ferrum.core.settings import Settings
from ferrum.host.data.copying import rows_in
from ferrum.host.data.stores import existing, migrations_of


@dataclass
class Checked:
    name: str
    format: int = 0
    rows: int = 0
    problem: str = ""


def check(settings: Settings) -> Iterator[Checked]:
    """Raises UnavailableError if the database can't be reached at all."""
    for name in existing(settings):
        checked = Checked(name)
        with closing(Database(settings, name, ())) as database:
            try:
                database.read_blocking(partial(_look, checked))
            except FerrumError as error:
                checked.problem = str(error)
        yield checked
    if (file := settings.home / "snapshots/store.db").exists():
        damage = damage_in(file)
        yield Checked("snapshots on disk", 1, problem=damage and f"{damage}; remove {file.parent}")


def damage_in(file: Path, pragma: str = "integrity_check") -> str:
    try:
        with closing(sqlite3.connect(file, timeout=30)) as connection:
            (verdict,) = connection.execute(f"PRAGMA {pragma}(1)").fetchone()
            if orphan := connection.execute("PRAGMA foreign_key_check").fetchone():
                return f"a row of {orphan[0]} belongs to one that {orphan[2]} lacks"
    except sqlite3.Error as error:
        return str(error)
    return "" if verdict == "ok" else " ".join(verdict.split())


def _look(checked: Checked, transaction: Transaction) -> None:
    backend, sql = transaction.backend, transaction.sql
    if APPLIED.name in transaction.tables:
        checked.format = version_of(sql)
    refuse_newer(backend, checked.format, migrations_of(checked.name))
    if sql.dialect.name == "sqlite":
        if damage := damage_in(Path(backend.location)):
            raise PreconditionError(f"{backend.location} is damaged: {damage}")
    else:
        # PostgreSQL finds damage only in what it reads, and a count reads no long value.
        for table in transaction.tables.values():
            whole_row = literal_column("whole.*").cast(Text)
            sql.execute(select(func.max(func.length(whole_row))).select_from(table.alias("whole")))
    checked.rows = rows_in(transaction)
