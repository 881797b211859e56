"""Sends a workflow's events to its webhook: in order, and each at least once."""

import asyncio
import json
import logging

import httpx2

from ferrum.api.team.v1.workflow_pb2 import Event
from ferrum.client import PermissionDeniedError, to_json
from ferrum.core.settings import Settings
from ferrum.engines.addresses import GuardedTransport, networks, web_url
from ferrum.services.team.record import Record
from ferrum.services.team.store import Store

_PAUSES = (1, 2, 4, 8)
_SECONDS = 10
_HEADERS = {"content-type": "application/cloudevents+json"}

log = logging.getLogger(__name__)


async def deliver(store: Store, settings: Settings, id: str) -> None:
    """What a receiver that is down doesn't get is sent with the next event, or the next daemon."""
    url = web_url((await store.get(id)).request.webhook, "webhook")
    transport = GuardedTransport(networks(settings.fetch_allow))
    async with httpx2.AsyncClient(transport=transport, timeout=_SECONDS, trust_env=False) as client:
        while first := await store.first_undelivered(id):
            for event in await store.events(id, first - 1):
                if fault := await _post(client, url, event):
                    log.warning("the webhook of %s didn't take %s: %s", id, event.id, fault)
                    await store.mark_refused(id, f"event {event.sequence}: {fault}")
                    return
                await store.mark_delivered(id, event.sequence)


async def note_failure(store: Store, record: Record) -> None:
    """Add to a workflow's notes, for its reader, that the last delivery failed."""
    if record.request.webhook and (fault := await store.webhook_fault(record.workflow.id)):
        record.workflow.notes.append(f"The webhook didn't take {fault}. It will be tried again.")


async def _post(client: httpx2.AsyncClient, url: httpx2.URL, event: Event) -> str:
    """Why it wasn't taken, or else nothing."""
    body = json.dumps(to_json(event))
    for pause in (0, *_PAUSES):
        await asyncio.sleep(pause)
        try:
            async with (
                asyncio.timeout(_SECONDS),
                client.stream("POST", url, content=body, headers=_HEADERS) as response,
            ):
                if response.is_success:
                    return ""
                fault = f"it answered {response.status_code}"
        except PermissionDeniedError as error:
            return str(error)
        except (httpx2.HTTPError, TimeoutError) as error:
            fault = f"it can't be reached ({type(error).__name__})"
    return fault
