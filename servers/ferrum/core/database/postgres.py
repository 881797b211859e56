"""PostgreSQL: a schema for each service."""

import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from sqlalchemy import Connection, Table, create_engine, event, func, inspect, make_url, select
from sqlalchemy.dialects import postgresql
from sqlalchemy.exc import ArgumentError
from sqlalchemy.schema import CreateSchema, DropSchema

from ferrum.client import InvalidArgumentError


class Postgres:
    def __init__(self, address: str, service: str) -> None:
        try:
            url = make_url(address)
        except (ArgumentError, ValueError):
            url = None
        if url is None or url.get_backend_name() not in ("postgres", "postgresql"):
            raise InvalidArgumentError(
                "FERRUM_DATABASE_URL must look like postgresql://user:password@host/database; "
                "leave it unset for SQLite"
            )
        self._schema = f"ferrum_{service}"
        self.location = url.set(query={}).render_as_string(hide_password=True)
        self.engine = create_engine(
            url.set(drivername="postgresql+psycopg", query={"connect_timeout": "10", **url.query}),
            pool_pre_ping=True,
            hide_parameters=True,
        )
        event.listen(self.engine, "connect", self._enter_schema, insert=True)

    def writing(self) -> AbstractContextManager[Connection]:
        return self.engine.begin()

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        with self.writing() as connection:
            connection.execute(
                select(func.pg_advisory_xact_lock(zlib.crc32(self._schema.encode())))
            )
            if not inspect(connection).has_schema(self._schema):
                connection.execute(CreateSchema(self._schema))
            yield connection

    def back_up(self, connection: Connection, version: int) -> None:
        copy = f"{self._schema}_v{version}_backup"
        connection.execute(DropSchema(copy, cascade=True, if_exists=True))
        connection.execute(CreateSchema(copy))
        for table in inspect(connection).get_table_names():
            name = connection.dialect.identifier_preparer.quote(table)
            connection.exec_driver_sql(f"CREATE TABLE {copy}.{name} AS TABLE {name}")

    def stamp(self) -> None:
        return None

    def scrub(self) -> bool:
        # Old row versions last until they are overwritten, and the server's log is its own.
        return False

    def close(self) -> None:
        self.engine.dispose()

    def insert(self, table: Table) -> postgresql.Insert:
        return postgresql.insert(table)

    def _enter_schema(self, connection: Any, _: object) -> None:
        connection.execute(f"SET search_path = {self._schema}")
        connection.commit()
