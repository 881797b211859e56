"""Sources, documents and their chunks. A document changes in one transaction or not at all."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import ColumnElement, exists, func, select

from ferrum.client import NotFoundError
from ferrum.core.database import Database, Transaction
from ferrum.core.settings import Settings
from ferrum.engines.retrieval import Corpus, Prepared
from ferrum.services.knowledge.chunks import Chunk
from ferrum.services.knowledge.migrations import MIGRATIONS
from ferrum.services.knowledge.reach import View
from ferrum.services.knowledge.rows import key_of, restored, stored, within
from ferrum.services.knowledge.sources import Kind, Source


@dataclass(frozen=True)
class State:
    """A file as it was last read."""

    stamp: str
    digest: str
    problem: str = ""


@dataclass(frozen=True)
class Revision:
    library: str
    path: Path
    state: State | None
    """None drops the document."""
    chunks: Sequence[tuple[Chunk, Prepared]] | None = None

    @property
    def is_touch(self) -> bool:
        """Whether only the stamp has changed."""
        return self.state is not None and self.chunks is None


class Store:
    def __init__(self, settings: Settings) -> None:
        self.database = Database(settings, "knowledge", MIGRATIONS)
        self.corpus = Corpus(self.database, settings)

    async def add_source(self, source: Source) -> None:
        await self.database.write(lambda transaction: _put_source(transaction, source))

    async def sources(self, view: View) -> list[Source]:
        def read(transaction: Transaction) -> list[Source]:
            sources = transaction.tables["sources"]
            rows = transaction.sql.execute(select(sources).where(within(sources, view)))
            return [Source(row.library, restored(row.path), Kind(row.kind)) for row in rows]

        return sorted(await self.database.read(read), key=lambda one: (one.library, one.path))

    async def states(self, library: str) -> dict[Path, State]:
        def read(transaction: Transaction) -> dict[Path, State]:
            query = select(transaction.tables["documents"]).filter_by(library=library)
            rows = transaction.sql.execute(query)
            return {restored(row.path): State(row.stamp, row.digest, row.problem) for row in rows}

        return await self.database.read(read)

    async def revise(self, revisions: Iterable[Revision]) -> None:
        def write(transaction: Transaction) -> None:
            for revision in revisions:
                # It may have been removed from the library while it was being read.
                if _is_followed(transaction, revision.library, revision.path):
                    self._revise(transaction, revision)

        await self.database.write(write)

    async def remove(self, library: str, path: Path) -> int:
        """Drop all that is at or under `path`, and keep sync from bringing it back."""

        def write(transaction: Transaction) -> int:
            sources, documents = transaction.tables["sources"], transaction.tables["documents"]
            view = View(frozenset({library}), (path,))
            removed = self._drop(transaction, within(documents, view))
            inside = within(sources, view)
            if not (removed or transaction.sql.scalar(select(exists().where(inside)))):
                raise NotFoundError(
                    f"the library {library!r} has nothing at {path}; see `ferrum kb list`",
                    field="path",
                )
            added = sources.c.kind != Kind.EXCLUDED.value
            transaction.sql.execute(sources.delete().where(inside, added))
            # What was removed from within it stays out for as long as a folder above is followed.
            above = sources.c.key.in_([key_of(library, one) for one in path.parents])
            if transaction.sql.scalar(select(exists().where(above, added))):
                _put_source(transaction, Source(library, path, Kind.EXCLUDED))
            else:
                transaction.sql.execute(sources.delete().where(inside))
            return removed

        return await self.database.write(write)

    def close(self) -> None:
        self.corpus.close()
        self.database.close()

    def _revise(self, transaction: Transaction, revision: Revision) -> None:
        documents, chunks = transaction.tables["documents"], transaction.tables["chunks"]
        key, state = key_of(revision.library, revision.path), revision.state
        if state and revision.is_touch:
            same = documents.update().filter_by(key=key, digest=state.digest)
            transaction.sql.execute(same.values(stamp=state.stamp))
            return
        self._drop(transaction, documents.c.key == key)
        if state is None or revision.chunks is None:
            return
        place = {"key": key, "library": revision.library, "path": stored(revision.path)}
        insert = documents.insert().values(**place, **vars(state), passages=len(revision.chunks))
        id = transaction.sql.scalar(insert.returning(documents.c.id))
        if revision.chunks:
            passages = self.corpus.add(transaction, [prepared for _, prepared in revision.chunks])
            rows = [
                {name: value for name, value in vars(chunk).items() if name != "text"}
                | {"passage_id": passage, "document_id": id}
                for passage, (chunk, _) in zip(passages, revision.chunks, strict=True)
            ]
            transaction.sql.execute(chunks.insert(), rows)

    def _drop(self, transaction: Transaction, which: ColumnElement[bool]) -> int:
        documents, chunks = transaction.tables["documents"], transaction.tables["chunks"]
        theirs = chunks.c.document_id.in_(select(documents.c.id).where(which))
        if passages := list(transaction.sql.scalars(select(chunks.c.passage_id).where(theirs))):
            transaction.sql.execute(chunks.delete().where(theirs))
            self.corpus.remove(transaction, passages)
        return transaction.sql.execute(documents.delete().where(which)).rowcount


def _put_source(transaction: Transaction, source: Source) -> None:
    sources, key = transaction.tables["sources"], key_of(source.library, source.path)
    transaction.sql.execute(sources.delete().filter_by(key=key))
    transaction.insert_if_new(
        sources, key=key, library=source.library, path=stored(source.path), kind=source.kind.value
    )


def _is_followed(transaction: Transaction, library: str, path: Path) -> bool:
    """The nearest source at or above the path decides."""
    sources = transaction.tables["sources"]
    keys = [key_of(library, one) for one in (path, *path.parents)]
    query = select(sources.c.kind).where(sources.c.key.in_(keys))
    nearest = transaction.sql.scalar(query.order_by(func.length(sources.c.path).desc()).limit(1))
    return nearest not in (None, Kind.EXCLUDED)
