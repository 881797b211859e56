"""The model that memory and knowledge search with."""

import asyncio
import os
from collections.abc import AsyncIterator

from ferrum.cli.common.session import Session
from ferrum.cli.doctor.checks.finding import Finding
from ferrum.engines.retrieval.model import shared_model


async def check(session: Session) -> AsyncIterator[Finding]:
    name = session.settings.embedding_model
    model = shared_model(name, session.settings.home)
    if name.lower() == "none":
        yield Finding("note", "search matches only words", "Unset FERRUM_EMBEDDING_MODEL.")
    elif not os.path.isabs(name) and not model.files():
        yield Finding("note", f"{name} isn't downloaded yet", "The first search does that.")
    elif await asyncio.to_thread(model.encoder):
        yield Finding("ok", f"{name} loads and embeds")
    else:
        yield Finding("failed", model.absence, "Until then, search matches only words.")
