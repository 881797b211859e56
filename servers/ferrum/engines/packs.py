"""The git packs of parcels, in the database. Each may need another, its base."""

import time
from functools import partial
from pathlib import Path

from sqlalchemy import (
    Column,
    Connection,
    Double,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    select,
    tuple_,
)

from ferrum.client import NotFoundError
from ferrum.core.database import Database, Transaction
from ferrum.core.settings import Settings

KEPT_SECONDS = 7 * 86400
"""After it was last sent or opened. A whole history is built upon for as long."""

_PIECE_BYTES = 4 << 20


def _packs(connection: Connection) -> None:
    schema = MetaData()
    Table(
        "packs",
        schema,
        Column("source", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("base", Text, nullable=False),
        Column("made_at", Double, nullable=False),
        Column("used_at", Double, nullable=False),
    )
    Table(
        "pieces",
        schema,
        Column("source", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("number", Integer, primary_key=True),
        Column("content", LargeBinary, nullable=False),
    )
    schema.create_all(connection)


MIGRATIONS = (_packs,)


class Packs:
    """A `source` stands for one folder of one node, so that nobody gets another's objects."""

    def __init__(self, settings: Settings) -> None:
        self._database = Database(settings, "parcels", MIGRATIONS)

    async def put(self, source: str, name: str, base: str, file: Path) -> None:
        def write(transaction: Transaction) -> None:
            if _renew(transaction, source, name):
                return
            key, now = {"source": source, "name": name}, time.time()
            about = {"base": base, "made_at": now, "used_at": now}
            transaction.sql.execute(transaction.tables["packs"].insert(), key | about)
            with file.open("rb") as pack:
                for number, content in enumerate(iter(partial(pack.read, _PIECE_BYTES), b"")):
                    piece = {"number": number, "content": content}
                    transaction.sql.execute(transaction.tables["pieces"].insert(), key | piece)
            _renew(transaction, source, base)

        await self._database.write(write)

    async def get(self, source: str, name: str, file: Path) -> None:
        def read(transaction: Transaction) -> None:
            pieces = transaction.tables["pieces"].c
            query = select(pieces.content).filter_by(source=source, name=name)
            query = query.order_by(pieces.number).execution_options(yield_per=1)
            with file.open("xb") as pack:
                pack.writelines(transaction.sql.scalars(query))

        await self._database.read(read)

    async def renew(self, source: str, name: str) -> list[str]:
        """Keep a pack and its bases longer, and name them. Empty if there is no such pack."""
        return await self._database.write(lambda transaction: _renew(transaction, source, name))

    async def chain(self, source: str, name: str) -> list[str]:
        if not (names := await self.renew(source, name)):
            raise NotFoundError("the copy of the repository is no longer kept")
        return names

    async def whole_history(self, source: str) -> str:
        """A recent commit whose pack needs no other, if there is one."""

        def read(transaction: Transaction) -> str:
            packs = transaction.tables["packs"].c
            query = select(packs.name).filter_by(source=source, base="")
            query = query.where(packs.made_at > time.time() - KEPT_SECONDS)
            query = query.where(~packs.name.contains("+")).order_by(packs.made_at.desc())
            return transaction.sql.scalars(query).first() or ""

        return await self._database.read(read)

    async def drop_unused(self) -> int:
        def write(transaction: Transaction) -> int:
            packs, pieces = transaction.tables["packs"], transaction.tables["pieces"]
            unused = packs.c.used_at < time.time() - KEPT_SECONDS
            keys = select(packs.c.source, packs.c.name).where(unused)
            of_unused = tuple_(pieces.c.source, pieces.c.name).in_(keys)
            transaction.sql.execute(pieces.delete().where(of_unused))
            return transaction.sql.execute(packs.delete().where(unused)).rowcount

        return await self._database.write(write)

    def close(self) -> None:
        self._database.close()


def _renew(transaction: Transaction, source: str, name: str) -> list[str]:
    packs, now = transaction.tables["packs"], time.time()
    names = []
    while name:
        update = packs.update().filter_by(source=source, name=name).values(used_at=now)
        if (base := transaction.sql.scalar(update.returning(packs.c.base))) is None:
            break
        names.append(name)
        name = base
    return names
