"""Numbered, forward-only changes of a service's schema."""

from collections.abc import Callable, Sequence

from sqlalchemy import Column, Connection, Integer, MetaData, Table, inspect

from ferrum.client import PreconditionError
from ferrum.core.database.backend import Backend

Migration = Callable[[Connection], None]
"""Its number is its place in the service's list, from 1. That list is only ever appended to."""

APPLIED = Table("schema_versions", MetaData(), Column("version", Integer, primary_key=True))


def migrate(backend: Backend, migrations: Sequence[Migration]) -> None:
    """Apply the missing migrations, all or none, after a backup."""
    with backend.migrating() as connection:
        current = version_of(connection) if inspect(connection).has_table(APPLIED.name) else 0
        refuse_newer(backend, current, migrations)
        if current == 0:
            APPLIED.create(connection)
        elif current < len(migrations):
            backend.back_up(connection, current)
        for version, migration in enumerate(migrations[current:], start=current + 1):
            migration(connection)
            connection.execute(APPLIED.insert().values(version=version))


def refuse_newer(backend: Backend, version: int, migrations: Sequence[Migration]) -> None:
    if version > len(migrations):
        raise PreconditionError(
            f"the data in {backend.location} has format {version}, and this Ferrum knows "
            f"formats up to {len(migrations)}; upgrade Ferrum to open it"
        )


def version_of(connection: Connection) -> int:
    return connection.exec_driver_sql(f"SELECT max(version) FROM {APPLIED.name}").scalar() or 0
