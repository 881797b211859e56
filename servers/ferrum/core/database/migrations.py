"""Numbered, forward-only changes of a service's schema."""

from collections.abc import Callable, Sequence

from sqlalchemy import Column, Connection, Integer, MetaData, Table, func, inspect, select

from ferrum.client import PreconditionError
from ferrum.core.database.backend import Backend

Migration = Callable[[Connection], None]
"""Its number is its place in the service's list, from 1. That list is only ever appended to."""

_APPLIED = Table("schema_versions", MetaData(), Column("version", Integer, primary_key=True))


def migrate(backend: Backend, migrations: Sequence[Migration]) -> None:
    """Apply the missing migrations, all or none, after a backup."""
    with backend.migrating() as connection:
        current = _version(connection)
        if current > len(migrations):
            raise PreconditionError(
                f"the data in {backend.location} has format {current}, and this Ferrum knows "
                f"formats up to {len(migrations)}; upgrade Ferrum to open it"
            )
        if current == 0:
            _APPLIED.create(connection)
        elif current < len(migrations):
            backend.back_up(connection, current)
        for version, migration in enumerate(migrations[current:], start=current + 1):
            migration(connection)
            connection.execute(_APPLIED.insert().values(version=version))


def _version(connection: Connection) -> int:
    if not inspect(connection).has_table(_APPLIED.name):
        return 0
    return connection.scalar(select(func.max(_APPLIED.c.version))) or 0
