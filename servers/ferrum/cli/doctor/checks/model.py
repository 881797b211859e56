"""The chosen model, judged by what is on disk."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager

from ferrum.api.inference.v1.inference_pb2 import DescribeModelRequest
from ferrum.cli.common.session import Session
from ferrum.cli.doctor.checks.finding import Finding
from ferrum.cli.doctor.checks.placed import elsewhere
from ferrum.client import CallContext, PreconditionError
from ferrum.services.inference import names

_FIRST_USE = "Run `ferrum model pull`, or leave it to the first `ferrum run`."


async def check(session: Session) -> AsyncIterator[Finding]:
    if placed := elsewhere(session, "inference"):
        yield placed
        return
    # They load Hugging Face's and Anthropic's libraries.
    from ferrum.services.inference import hub
    from ferrum.services.inference.service import InferenceService

    name = session.settings.model or names.DEFAULT
    model = names.parse(name)
    request, context = DescribeModelRequest(model=name), CallContext.local([], session.environ)
    try:
        # Here and not in the daemon, which would ask the hub about a model that it lacks.
        with _offline():
            async with (
                session.host() as host,
                aclosing(InferenceService(session.settings, host)) as inference,
            ):
                found = await inference.describe_model(request, context)
    except PreconditionError:
        if not isinstance(model, names.HubModel) or hub.cached(model.id):
            raise
        yield Finding("note", f"{name} isn't downloaded yet", _FIRST_USE)
        return
    if found.hosted:
        yield Finding("ok", f"{name} is hosted, and a key is set; the key wasn't tried")
    elif found.ready:
        yield Finding("ok", f"{name} is ready for {found.tier}")
    else:
        yield Finding("note", f"{name} isn't converted yet", _FIRST_USE)


@contextmanager
def _offline() -> Iterator[None]:
    """The process that looks a model up inherits this one's variables."""
    before = os.environ.copy()
    os.environ["HF_HUB_OFFLINE"] = "1"
    try:
        yield
    finally:
        del os.environ["HF_HUB_OFFLINE"]
        os.environ.update(before)
