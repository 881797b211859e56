"""PostgreSQL: a schema for each service."""

import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Double,
    Engine,
    Table,
    create_engine,
    event,
    func,
    inspect,
    make_url,
)
from sqlalchemy.dialects import postgresql
from sqlalchemy.exc import ArgumentError
from sqlalchemy.schema import CreateSchema, DropSchema

from ferrum.client import InvalidArgumentError, PreconditionError

_KEPT_CONNECTIONS, _MOST_CONNECTIONS = 3, 8
# Without these, either side would wait for hours on a machine that has lost power, and the server
# would keep that machine's locks meanwhile.
_CLIENT = {
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "25000",
}
_SERVER = """
SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
SET tcp_user_timeout = 25000; SET lock_timeout = '30s'
"""
_SORTED_BY_LOCALE = """
SELECT table_name, column_name FROM information_schema.columns
WHERE table_schema = current_schema() AND data_type = 'text' AND collation_name IS NULL
"""

_engines: WeakValueDictionary[URL, Engine] = WeakValueDictionary()
"""A process's services share their connections, of which a server has only a hundred."""


def url_of(address: str) -> URL:
    """Raises InvalidArgumentError."""
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        url = None
    if url is None or url.get_backend_name() not in ("postgres", "postgresql"):
        raise InvalidArgumentError(
            "a database's address must look like postgresql://user:password@host/database; "
            "for SQLite, leave FERRUM_DATABASE_URL unset"
        )
    return url.set(drivername="postgresql+psycopg", query={**_CLIENT, **url.query})


class Postgres:
    def __init__(self, address: str, service: str) -> None:
        url = url_of(address)
        self.schema = f"ferrum_{service}"
        self.location = url.set(drivername="postgresql", query={}).render_as_string()
        self.engine = _engines.get(url) or _engines.setdefault(url, _engine(url))
        self.take_turn = f"SELECT pg_advisory_xact_lock({zlib.crc32(self.schema.encode())})"
        self.enter = f"SET LOCAL search_path = {self.schema}"

    def connect(self) -> Connection:
        connection = self.engine.connect()
        connection.exec_driver_sql(f"SET search_path = {self.schema}")
        connection.commit()
        return connection

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._begin() as connection:
            isolate = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
            connection.exec_driver_sql(f"{isolate}; {self.enter}")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self._begin() as connection:
            connection.exec_driver_sql(f"{self.enter}; {self.take_turn}")
            yield connection

    @contextmanager
    def migrating(self) -> Iterator[Connection]:
        with self.writing() as connection:
            if not inspect(connection).has_schema(self.schema):
                connection.execute(CreateSchema(self.schema))
            yield connection
            # Text is ordered as in SQLite, whatever the locale of the database.
            for table, column in connection.exec_driver_sql(_SORTED_BY_LOCALE).all():
                connection.exec_driver_sql(
                    f'ALTER TABLE "{table}" ALTER "{column}" TYPE text COLLATE "C"'
                )

    def back_up(self, connection: Connection, version: int) -> None:
        copy = f"{self.schema}_v{version}_backup"
        connection.execute(DropSchema(copy, cascade=True, if_exists=True))
        connection.execute(CreateSchema(copy))
        for table in inspect(connection).get_table_names():
            name = connection.dialect.identifier_preparer.quote(table)
            connection.exec_driver_sql(f"CREATE TABLE {copy}.{name} AS TABLE {name}")

    def stamp(self) -> None:
        return None

    def clock(self) -> ColumnElement[float]:
        return func.extract("epoch", func.clock_timestamp()).cast(Double[float]())

    def exists(self) -> bool:
        with self.engine.connect() as connection:
            return inspect(connection).has_schema(self.schema)

    def set_aside(self) -> str:
        aside = f"{self.schema}_replaced_{time.time_ns() // 10**6}"
        with self.writing() as connection:
            connection.exec_driver_sql(f"ALTER SCHEMA {self.schema} RENAME TO {aside}")
        return f"the schema {aside}"

    def was_replaced(self) -> bool:
        return False

    def reconnect(self) -> None:
        """The pool tries each connection before it lends it."""

    def scrub(self) -> bool:
        # Old row versions last until they are overwritten, and the server's log is its own.
        return False

    def close(self) -> None:
        self.engine.dispose()

    def insert(self, table: Table) -> postgresql.Insert:
        return postgresql.insert(table)

    @contextmanager
    def _begin(self) -> Iterator[Connection]:
        pool = self.engine.pool
        with self.engine.connect() as connection:
            try:
                with connection.begin():
                    yield connection
            finally:
                # Another service has closed meanwhile, and nothing would close that pool again.
                if pool is not self.engine.pool and not connection.invalidated:
                    connection.detach()


def _engine(url: URL) -> Engine:
    engine = create_engine(
        url,
        pool_size=_KEPT_CONNECTIONS,
        max_overflow=_MOST_CONNECTIONS - _KEPT_CONNECTIONS,
        pool_pre_ping=True,
        hide_parameters=True,
    )
    event.listen(engine, "connect", _configure, insert=True)
    return engine


def _configure(connection: Any, _: object) -> None:
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        connection.close()
        raise PreconditionError(f"the database is in {encoding}; create one with ENCODING 'UTF8'")
    connection.execute(_SERVER)
    connection.commit()
