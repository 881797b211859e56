"""Which rows a call means: those of a named namespace, of a repository, or of the caller."""

import os
from dataclasses import dataclass
from functools import partial

from sqlalchemy import ColumnElement, FromClause, exists, func, select

from ferrum.client import CallContext
from ferrum.core.database import Transaction
from ferrum.core.workspace import choose_workspace
from ferrum.engines.namespaces import Addressed, named_namespace
from ferrum.engines.repository import repository_keys
from ferrum.services.memory.store import Store, digest


@dataclass(frozen=True)
class Namespace:
    scopes: tuple[str, ...]
    """A repository has several if it was written to before it had a commit."""

    @property
    def scope(self) -> str:
        """Where new rows go."""
        return self.scopes[0]

    def holds(self, table: FromClause) -> ColumnElement[bool]:
        return table.c.scope.in_(self.scopes)


class Namespaces:
    """A folder's rows are kept under its path until it is a repository, which then adopts them.

    From then on they move with it, and whatever comes to be at that path starts afresh.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._stamp: int | None = None
        self._known: dict[tuple[str, ...], Namespace] = {}
        """What was found while the database had that stamp."""

    async def of(self, request: Addressed, context: CallContext) -> Namespace:
        if name := named_namespace(request, context):
            return Namespace((f"named:{name}",))
        workspace = choose_workspace(context, request.workspace)
        keys = tuple(await repository_keys(workspace, context))
        stamp = self._store.database.stamp()
        if stamp is None or stamp != self._stamp:
            self._stamp, self._known = stamp, {}
        known = self._known
        if keys not in known:
            folder = f"folder:{digest(keys[-1])}"
            if len(keys) == 1:
                scopes = [await self._store.read(partial(_scope_of_folder, folder))]
            else:
                is_top = os.path.lexists(workspace / ".git")
                scopes = await self._of_repository(keys[0], folder, adopt=is_top)
            known[keys] = Namespace(tuple(scopes))
        return known[keys]

    async def _of_repository(self, repository: str, folder: str, *, adopt: bool) -> list[str]:
        def find(transaction: Transaction) -> tuple[list[str], str]:
            adoptions = transaction.tables["adoptions"]
            adopted = select(adoptions.c.scope).filter_by(repository=repository)
            scope = _scope_of_folder(folder, transaction)
            stray = scope if _is_used(scope, transaction) else ""
            return [repository, *transaction.sql.scalars(adopted)], stray

        def take(transaction: Transaction) -> None:
            adoptions = transaction.tables["adoptions"]
            transaction.insert_if_new(adoptions, scope=stray, folder=folder, repository=repository)

        scopes, stray = await self._store.read(find)
        if stray and adopt:
            await self._store.write(take)
        return list(dict.fromkeys(filter(None, [*scopes, stray])))


def _scope_of_folder(folder: str, transaction: Transaction) -> str:
    adoptions = transaction.tables["adoptions"]
    adopted = transaction.sql.scalar(select(func.count()).where(adoptions.c.folder == folder))
    return f"{folder}:{adopted}"


def _is_used(scope: str, transaction: Transaction) -> bool:
    tables = (transaction.tables[name] for name in ("memories", "sessions", "episodes"))
    used = select(*(exists().where(table.c.scope == scope) for table in tables))
    return any(transaction.sql.execute(used).one())
