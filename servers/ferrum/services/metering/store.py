"""The metering server's database, in which writers take turns."""

from collections.abc import Callable
from typing import TypeVar

from sqlalchemy import select

from ferrum.core.database import Database, Transaction
from ferrum.core.settings import Settings
from ferrum.services.metering.migrations import MIGRATIONS

T = TypeVar("T")


class Store(Database):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, "metering", MIGRATIONS)

    def write_blocking(self, work: Callable[[Transaction], T]) -> T:
        """What `work` reads stays true until it commits, which is what makes a budget hold."""

        def in_turn(transaction: Transaction) -> T:
            # SQLite has one writer at a time by itself.
            if transaction.sql.dialect.name != "sqlite":
                transaction.sql.execute(select(transaction.tables["turn"]).with_for_update())
            return work(transaction)

        return super().write_blocking(in_turn)
