"""What only people do. Nothing else puts a version in force."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Row, Select, select, tuple_

from ferrum.api.persona.v1 import persona_pb2 as pb
from ferrum.client import CallContext, InvalidArgumentError, NotFoundError, PreconditionError
from ferrum.core.database import Database, Transaction
from ferrum.core.paging import Page, no_token
from ferrum.engines import approvals
from ferrum.engines.retrieval import Corpus, Passage, Prepared
from ferrum.services.persona.history import History, Version
from ferrum.services.persona.pages import filled
from ferrum.services.persona.values import Key, Words, source_columns


def asset_scope(namespace: str) -> str:
    return f"assets:{namespace}"


class Decisions:
    """Embedding is too slow for a transaction, so each act reads, embeds, and then writes."""

    def __init__(self, database: Database, corpus: Corpus) -> None:
        self._database = database
        self._corpus = corpus

    async def pending(
        self, request: pb.ListProposalsRequest, context: CallContext
    ) -> pb.ListProposalsResponse:
        # A token has the time and the digest of the last one shown.
        time, _, digest = request.page_token.partition("-")
        if request.page_token and not (time and digest):
            raise no_token(request.page_token)
        page = Page.of(pb.ListProposalsRequest(limit=request.limit, page_token=time))

        def read(transaction: Transaction) -> pb.ListProposalsResponse:
            versions = transaction.tables["versions"].c
            query = _versions_in(transaction, context.namespaces)
            order = versions.created_at_us, versions.digest
            query = query.where(
                versions.state == pb.STATE_PENDING, tuple_(*order) > (page.position, digest)
            )
            rows = transaction.sql.execute(query.order_by(*order).limit(page.limit + 1)).all()
            proposals = (History(transaction, row).as_proposal(row) for row in rows)
            places = [f"{row.created_at_us}-{row.digest}" for row in rows]
            listed, token = filled(page, proposals, places)
            return pb.ListProposalsResponse(proposals=listed, next_page_token=token)

        return await self._database.read(read)

    async def set(self, key: Key, words: Words, context: CallContext) -> pb.Asset:
        passage = await self._prepare(key, words)

        def write(transaction: Transaction) -> pb.Asset:
            history = History.begin(transaction, key)
            if history.asset.in_force and Words.stored_in(current := history.version()) == words:
                return history.as_asset(current, for_person=True)
            version = history.add(words, "", source_columns(context))
            return self._put_in_force(history, version, passage, "", context)

        return await self._database.write(write)

    async def decide(self, request: pb.DecideRequest, context: CallContext) -> pb.Asset:
        seen = await self._database.read(lambda tx: _named_by(tx, request.digest, context))
        key = Key(seen.namespace, seen.kind, seen.name)
        passage = await self._prepare(key, Words.stored_in(seen)) if request.approve else []
        wanted = pb.STATE_APPROVED if request.approve else pb.STATE_REJECTED

        def write(transaction: Transaction) -> pb.Asset:
            history = History.of(transaction, key)
            version = _named_by(transaction, seen.digest, context)
            if version.state == wanted:
                return history.as_asset(version, for_person=True)
            if request.approve:
                return self._put_in_force(history, version, passage, request.reason, context)
            if version.state == pb.STATE_APPROVED:
                raise PreconditionError(
                    f"version {version.number} of the {key} was approved already; "
                    "use `ferrum persona rollback` or `ferrum persona remove`"
                )
            approvals.record(
                transaction, context, key.noun, seen.digest, approved=False, reason=request.reason
            )
            return history.as_asset(history.change(version, state=wanted), for_person=True)

        return await self._database.write(write)

    async def roll_back(self, key: Key, number: int, context: CallContext) -> pb.Asset:
        def target(transaction: Transaction) -> Version:
            history = History.of(transaction, key)
            if not (wanted := number or history.version().replaced):
                raise PreconditionError(
                    f"no version of the {key} was in force before this one; "
                    "`ferrum persona remove` takes it away"
                )
            return history.version(wanted)

        seen = await self._database.read(target)
        passage = await self._prepare(key, Words.stored_in(seen))

        def write(transaction: Transaction) -> pb.Asset:
            history = History.of(transaction, key)
            version = _named_by(transaction, seen.digest, context)
            reason = f"rolled back from version {history.asset.in_force}"
            if version.number == history.asset.in_force:
                return history.as_asset(version, for_person=True)
            return self._put_in_force(history, version, passage, reason, context)

        return await self._database.write(write)

    async def remove(self, key: Key) -> bool:
        """Whether no copy is left on disk."""

        def write(transaction: Transaction) -> None:
            asset = History.of(transaction, key).asset
            self._corpus.remove(transaction, filter(None, [asset.passage]))
            transaction.sql.execute(transaction.tables["assets"].delete().filter_by(id=asset.id))

        await self._database.write(write)
        return await self._database.scrub()

    async def _prepare(self, key: Key, words: Words) -> list[Prepared]:
        heading = f"{key.name}\n{words.description}"
        return await self._corpus.prepare(
            [Passage(asset_scope(key.namespace), words.text, heading)]
        )

    def _put_in_force(
        self,
        history: History,
        version: Version,
        passage: Sequence[Prepared],
        reason: str,
        context: CallContext,
    ) -> pb.Asset:
        transaction, kind = history.transaction, history.key.noun
        approvals.record(transaction, context, kind, version.digest, approved=True, reason=reason)
        if version.state != pb.STATE_APPROVED:
            replaced = history.asset.in_force
            version = history.change(version, state=pb.STATE_APPROVED, replaced=replaced)
        self._corpus.remove(transaction, filter(None, [history.asset.passage]))
        (passage_id,) = self._corpus.add(transaction, passage)
        history.change_asset(in_force=version.number, passage=passage_id)
        return history.as_asset(version, for_person=True)


def _versions_in(transaction: Transaction, namespaces: Collection[str] | None) -> Select[Any]:
    """Each row has the columns of both the version and its asset."""
    assets = transaction.tables["assets"]
    query = select(assets.join(transaction.tables["versions"]))
    return query if namespaces is None else query.where(assets.c.namespace.in_(namespaces))


def _named_by(transaction: Transaction, digest: str, context: CallContext) -> Row[Any]:
    if not re.fullmatch("[0-9a-f]{12,}", start := digest.strip().lower()):
        raise InvalidArgumentError(
            f"{digest!r} is no digest; give at least the 12 digits that "
            "`ferrum persona pending` shows",
            field="digest",
        )
    query = _versions_in(transaction, context.namespaces)
    query = query.where(transaction.tables["versions"].c.digest.startswith(start))
    found = transaction.sql.execute(query.limit(2)).all()
    if len(found) > 1:
        raise InvalidArgumentError(
            f"several digests begin with {start}; `ferrum persona pending --json` has them whole",
            field="digest",
        )
    if not found:
        raise NotFoundError(
            f"no version has the digest {start}; it may have been rewritten or removed since "
            "you read it, so look again with `ferrum persona pending`",
            field="digest",
        )
    return found[0]
