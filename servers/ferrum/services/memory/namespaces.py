"""Which rows a call means: those of a named namespace, of a repository, or of the caller."""

from dataclasses import dataclass
from functools import partial

from sqlalchemy import ColumnElement, FromClause, exists, func, select

from ferrum.client import CallContext
from ferrum.core.database import Transaction
from ferrum.core.workspace import choose_workspace
from ferrum.engines.ignoring import repository_top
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
        top = repository_top(workspace)
        if top is None or not context.reaches(top):
            top = workspace
        keys = (*await repository_keys(top, context), workspace.as_uri())
        stamp = self._store.database.stamp()
        if stamp is None or stamp != self._stamp:
            self._stamp, self._known = stamp, {}
        known = self._known
        if keys not in known:
            *repository, folder, own = keys
            if repository:
                scopes = await self._of_repository(repository[0], folder)
            else:
                scopes = [await self._store.read(partial(_scope_of_folder, folder))]
            # Not adopted, since a caller whose root is only this part must keep what it stored.
            if own != folder and (stray := await self._store.read(partial(_used_scope, own))):
                scopes.append(stray)
            known[keys] = Namespace(tuple(scopes))
        return known[keys]

    async def _of_repository(self, repository: str, uri: str) -> list[str]:
        def find(transaction: Transaction) -> tuple[list[str], str]:
            adoptions = transaction.tables["adoptions"]
            adopted = select(adoptions.c.scope).filter_by(repository=repository)
            return [repository, *transaction.sql.scalars(adopted)], _used_scope(uri, transaction)

        def take(transaction: Transaction) -> None:
            adoption = {"scope": stray, "folder": _folder(uri), "repository": repository}
            transaction.insert_if_new(transaction.tables["adoptions"], **adoption)

        scopes, stray = await self._store.read(find)
        if stray:
            await self._store.write(take)
        return list(dict.fromkeys(filter(None, [*scopes, stray])))


def _folder(uri: str) -> str:
    return f"folder:{digest(uri)}"


def _scope_of_folder(uri: str, transaction: Transaction) -> str:
    adoptions, folder = transaction.tables["adoptions"], _folder(uri)
    adopted = transaction.sql.scalar(select(func.count()).where(adoptions.c.folder == folder))
    return f"{folder}:{adopted}"


def _used_scope(uri: str, transaction: Transaction) -> str:
    """The folder's own scope, if it holds anything."""
    scope = _scope_of_folder(uri, transaction)
    tables = (transaction.tables[name] for name in ("memories", "sessions", "episodes"))
    used = select(*(exists().where(table.c.scope == scope) for table in tables))
    return scope if any(transaction.sql.execute(used).one()) else ""
