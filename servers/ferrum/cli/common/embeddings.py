"""Commands that may be the first to use the embedding model."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any

from ferrum.cli.common.output import note
from ferrum.cli.common.progress import ProgressLine
from ferrum.cli.common.session import Session

_Command = Callable[..., Awaitable[int | None]]

_POLL_SECONDS = 0.1


def finishing_download(command: _Command) -> _Command:
    """Stay, after the answer, until a download that the command began has ended.

    The hub's library doesn't resume one, so on a slow line no command would ever get the model.
    """

    @wraps(command)
    async def run(session: Session, **arguments: Any) -> int | None:
        code = await command(session, **arguments)
        if "ferrum.engines.retrieval.model" not in sys.modules:
            return code  # it is slow to load, and has begun nothing
        from ferrum.engines.retrieval.model import shared_model

        model = shared_model(session.settings.embedding_model, session.settings.home)
        if model.is_downloading():
            note(f"the work is done; waiting for {model.name}, unless you press Ctrl-C")
            with ProgressLine("downloading"):
                while await asyncio.to_thread(model.is_downloading, _POLL_SECONDS):
                    pass  # in short waits, so that Ctrl-C ends it
        return code

    return run
