"""The stores, each a SQLite file or a PostgreSQL schema, and transactions on all at once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from importlib import import_module
from importlib.util import find_spec

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from ferrum.core.database import Database, Migration, Transaction
from ferrum.core.database.migrations import version_of
from ferrum.core.database.postgres import Postgres
from ferrum.core.settings import Settings
from ferrum.host.registry import SERVERS

_OF_SERVERS = {name: f"ferrum.services.{name}.migrations" for name in SERVERS}
STORES = {name: module for name, module in _OF_SERVERS.items() if find_spec(module)} | {
    "parcels": "ferrum.engines.packs",
    "snapshots": "ferrum.services.runner.snapshots.sharing",
}
"""The module that has the migrations of each. The queues and the roster rebuild themselves."""


def migrations_of(name: str) -> Sequence[Migration]:
    migrations: Sequence[Migration] = import_module(STORES[name]).MIGRATIONS
    return migrations


def open_store(settings: Settings, name: str) -> closing[Database]:
    return closing(Database(settings, name, migrations_of(name)))


def existing(settings: Settings, names: Iterable[str] = STORES) -> list[str]:
    def exists(name: str) -> bool:
        with closing(Database(settings, name, ())) as database:
            return database.exists()

    return list(filter(exists, names))


@contextmanager
def at_once(
    settings: Settings, names: Sequence[str], *, writing: bool = False
) -> Iterator[Callable[[str], Transaction]]:
    """Gives the transaction of a store, to use until the next is asked for.

    All see the same moment, and a failure undoes what any has written.
    """
    with ExitStack() as stack:
        databases = {name: stack.enter_context(open_store(settings, name)) for name in names}
        tables = {name: one.read_blocking(lambda t: t.tables) for name, one in databases.items()}
        current = next(iter(databases), "")  # the store that a failure is blamed on

        def enter(name: str) -> Transaction:
            nonlocal current
            current = name
            if isinstance(backend := databases[name].backend, Postgres):
                connections[name].exec_driver_sql(backend.enter)
            return Transaction(connections[name], tables[name], backend)

        try:
            with ExitStack() as transactions:
                connections = _begin(databases, transactions, writing=writing)
                yield enter
        except DBAPIError as error:
            raise databases[current].failure(error) from error


def _begin(
    databases: dict[str, Database], stack: ExitStack, *, writing: bool
) -> dict[str, Connection]:
    backends = {name: database.backend for name, database in databases.items()}
    if schemas := [one for one in backends.values() if isinstance(one, Postgres)]:
        connection = stack.enter_context(schemas[0].writing() if writing else schemas[0].reading())
        for schema in schemas if writing else ():
            connection.exec_driver_sql(schema.take_turn)
        version_of(connection)  # the first read fixes the moment
        return dict.fromkeys(backends, connection)
    if writing:
        return {name: stack.enter_context(one.writing()) for name, one in backends.items()}
    with ExitStack() as standstill:
        for backend in backends.values():
            standstill.enter_context(backend.writing())
        connections = {name: stack.enter_context(one.reading()) for name, one in backends.items()}
        for connection in connections.values():
            version_of(connection)
        return connections
