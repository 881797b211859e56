"""The way to a shelf. Each visit takes in a person's edits first, and passes on its changes."""

import re
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypedDict, TypeVar

from sqlalchemy import Row, select

from ferrum.api.learning.v1 import lessons_pb2 as pb
from ferrum.client import Ferrum, FerrumError
from ferrum.core.database import Database, Transaction
from ferrum.core.workspace import choose_workspace
from ferrum.engines.namespaces import Addressed, named_namespace
from ferrum.engines.repository import repository_keys
from ferrum.services.learning.lessons.journal import Journal
from ferrum.services.learning.lessons.shelf import Shelf, number_of
from ferrum.services.learning.lessons.wording import for_memory, kind_of

T = TypeVar("T")


class Where(TypedDict):
    namespace: str
    workspace: str


@dataclass(frozen=True)
class Library:
    ferrum: Ferrum
    where: Where
    """What makes the memory server use the same namespace."""
    _database: Database
    _journals: Path
    _keys: Sequence[str]
    _name: str

    @classmethod
    async def open(
        cls, database: Database, journals: Path, ferrum: Ferrum, request: Addressed
    ) -> Self:
        context = ferrum.context
        if name := named_namespace(request, context):
            keys = [f"named:{name}"]
        else:
            folder = choose_workspace(context, request.workspace)
            name, keys = folder.name, await repository_keys(folder, context)
        where = Where(namespace=request.namespace, workspace=request.workspace)
        return cls(ferrum, where, database, journals, keys, name)

    def journal(self, shelf: Shelf) -> Path:
        return self._journals / shelf.id / "DREAMS.md"

    async def visit(self, work: Callable[[Shelf], T]) -> T:
        """One at a time for a shelf, among all processes."""

        def alone(transaction: Transaction) -> tuple[T, list[pb.Lesson]]:
            shelf = Shelf(transaction, self._take(transaction))
            journal = Journal(shelf, self.journal(shelf))
            journal.take_edits()
            result = work(shelf)
            journal.write()
            remembered = {f"L{row.number}": row.remembered for row in shelf.rows("lessons")}
            lessons = shelf.lessons.values()
            return result, [one for one in lessons if for_memory(one) != remembered[one.id]]

        result, changed = await self._database.write(alone)
        with suppress(FerrumError):  # the next visit makes up for it
            for lesson in changed:
                await self._remember(lesson)
        return result

    async def forget(self, lesson: pb.Lesson) -> None:
        """Take it out of memory."""
        await self.ferrum.memory.forget_memories(key=_key(lesson), **self.where)

    async def scrub(self) -> None:
        """Erase what is left on disk of forgotten lessons."""
        await self._database.scrub()

    async def _remember(self, lesson: pb.Lesson) -> None:
        if text := for_memory(lesson):
            await self.ferrum.memory.store_memory(
                text=text, key=_key(lesson), kind=kind_of(lesson), **self.where
            )
        else:
            await self.forget(lesson)
        which = {"number": number_of(lesson)}
        await self._database.write(
            lambda t: Shelf(t, self._take(t)).update("lessons", which, remembered=text)
        )

    def _take(self, transaction: Transaction) -> Row[Any]:
        """Lock the shelf's row. One that was kept under a folder passes to its new repository."""
        shelves, key = transaction.tables["shelves"], self._keys[0]
        held = select(shelves.c.key).where(shelves.c.key.in_(self._keys))
        if (found := set(transaction.sql.scalars(held))) and key not in found:
            transaction.sql.execute(shelves.update().filter_by(key=found.pop()).values(key=key))
        slug = "-".join(re.findall("[a-z0-9]+", self._name.lower()))[:40] or "repository"
        transaction.insert_if_new(shelves, id=f"{slug}-{secrets.token_hex(4)}", key=key)
        return transaction.sql.execute(select(shelves).filter_by(key=key)).one()


def _key(lesson: pb.Lesson) -> str:
    return f"lesson/{lesson.id}"
