"""Copies stores, row by row, between any two databases."""

from collections.abc import Sequence
from contextlib import closing

from sqlalchemy import JSON, Table, Text, column, func, inspect, select, table
from sqlalchemy.dialects.postgresql import REGCLASS
from sqlalchemy.schema import sort_tables

from ferrum.client import PreconditionError
from ferrum.core.database import Transaction
from ferrum.core.database.migrations import APPLIED
from ferrum.core.settings import Settings
from ferrum.host.data.stores import at_once

_ROWS_AT_ONCE = 200
_NEVER_EMPTY = (APPLIED.name, "passage_clock", "last_element_id")
_COUNTERS = table("sqlite_sequence", column("name"), column("seq"))


class OccupiedError(PreconditionError):
    """The target has data of its own."""


def copy(source: Settings, target: Settings, names: Sequence[str]) -> dict[str, int]:
    """All of those stores as they are at one moment, or none. Returns the rows of each."""
    with at_once(source, names) as read, at_once(target, names, writing=True) as write:
        if taken := [name for name in names if rows_in(write(name))]:
            raise OccupiedError(f"there is data already, in {', '.join(taken)}")
        return {name: copy_store(read(name), write(name)) for name in names}


def share_snapshots(settings: Settings) -> None:
    """Put those on this node's disk into PostgreSQL, for other nodes and for backups."""
    from ferrum.services.runner.snapshots import Snapshots  # which Windows can't load

    with closing(Snapshots.of(settings)) as snapshots:
        snapshots.share()


def rows_in(transaction: Transaction) -> int:
    tables = (one for name, one in transaction.tables.items() if name not in _NEVER_EMPTY)
    return sum(transaction.sql.scalars(select(func.count()).select_from(t)).one() for t in tables)


def copy_store(source: Transaction, target: Transaction) -> int:
    for own in sort_tables(target.tables.values()):
        target.sql.execute(own.delete())
        original = source.tables[own.name]
        # As text, JSON comes through to the letter, and its null stays apart from SQL's.
        columns = (c.cast(Text) if isinstance(c.type, JSON) else c for c in original.c)
        names = original.c.keys()
        insert = table(own.name, *map(column, names)).insert()
        found = source.sql.execute(select(*columns).execution_options(yield_per=_ROWS_AT_ONCE))
        for rows in found.partitions():
            target.sql.execute(insert, [dict(zip(names, row, strict=True)) for row in rows])
        _count_on(source, target, own)
    return rows_in(target)


def _count_on(source: Transaction, target: Transaction, own: Table) -> None:
    """No number is given again, not even that of a row which has been deleted."""
    if (key := own.autoincrement_column) is None:
        return
    highest = target.sql.scalar(select(func.max(key))) or 0
    sequence = func.pg_get_serial_sequence(own.name, key.name)
    if source.sql.dialect.name == "postgresql":
        given = source.sql.scalar(select(func.pg_sequence_last_value(sequence.cast(REGCLASS))))
    else:
        counter = select(_COUNTERS.c.seq).filter_by(name=own.name)
        given = source.sql.scalar(counter) if _has_counters(source) else 0
    if not (last := max(highest, given or 0)):
        return
    if target.sql.dialect.name == "postgresql":
        target.sql.execute(select(func.setval(sequence, last)))
    elif _has_counters(target):
        target.sql.execute(_COUNTERS.delete().filter_by(name=own.name))
        target.sql.execute(_COUNTERS.insert().values(name=own.name, seq=last))


def _has_counters(transaction: Transaction) -> bool:
    return inspect(transaction.sql).has_table(_COUNTERS.name)
