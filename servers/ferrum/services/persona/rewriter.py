"""Has a model rewrite drafts in the background.

A template's draft is committed with the feedback that called for it, so nothing is lost if the
model or this process fails. Rewriting changes its digest, so an approval of the old words is
refused and never carries over.
"""

import asyncio
import logging
import time
from dataclasses import replace

from ferrum.api.persona.v1 import persona_pb2 as pb
from ferrum.client import Ferrum, FerrumError
from ferrum.core.database import Database, Transaction
from ferrum.services.persona.history import History
from ferrum.services.persona.revising import from_model
from ferrum.services.persona.skills import Draft
from ferrum.services.persona.values import Words

log = logging.getLogger(__name__)

_MODEL_SECONDS = 900


class Rewriter:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._running: dict[str, asyncio.Task[None]] = {}

    @property
    def busy(self) -> bool:
        return bool(self._running)

    def start(self, draft: Draft, ferrum: Ferrum) -> asyncio.Task[None]:
        """The work on this draft, begun now unless it is under way."""
        digest = draft.version.digest
        if digest not in self._running:
            # The work outlives the call that began it, and so that call's limits of time.
            context = replace(ferrum.context, patience=None, deadline=time.time() + _MODEL_SECONDS)
            self._running[digest] = asyncio.create_task(self._rewrite(draft, ferrum.using(context)))
            self._running[digest].add_done_callback(lambda _: self._running.pop(digest))
        return self._running[digest]

    async def aclose(self) -> None:
        for task in self._running.values():
            task.cancel()
        await asyncio.gather(*self._running.values(), return_exceptions=True)

    async def _rewrite(self, draft: Draft, ferrum: Ferrum) -> None:
        try:
            text, model = await from_model(draft.evidence, ferrum)
            how = f"by {model}"
        except FerrumError as error:
            text, how = None, f"without a model: {error}".replace("\0", "")
        try:
            await self._database.write(lambda tx: _store(tx, draft, text, how))
        except FerrumError as error:
            log.warning("the %s keeps its draft from the template: %s", draft.key, error)


def _store(transaction: Transaction, draft: Draft, text: str | None, how: str) -> None:
    """Unless the draft has been decided on, rewritten or removed meanwhile."""
    if (history := History.find(transaction, draft.key)) is None:
        return
    untouched = history.versions(unapproved=True).filter_by(
        digest=draft.version.digest, state=pb.STATE_PENDING
    )
    if (version := transaction.sql.execute(untouched).first()) is None:
        return
    history.change(version, reason=draft.evidence.reason(how))
    if text is not None:
        wording = history.wording(version.number, Words(text, version.description))
        history.change(version, author=pb.AUTHOR_MODEL, **wording)
