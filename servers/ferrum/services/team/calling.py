"""Calls another agent over A2A."""

import asyncio
import base64
import json
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

import httpx2
from google.protobuf.json_format import MessageToDict, ParseDict

from ferrum.api.team.v1 import team_pb2 as pb
from ferrum.client import (
    InvalidArgumentError,
    LimitExceededError,
    NotFoundError,
    PreconditionError,
    UnauthenticatedError,
    UnavailableError,
    from_json,
    to_json,
)
from ferrum.client.channel import MAX_MESSAGE_BYTES
from ferrum.core.settings import Settings
from ferrum.engines import ap2_parts
from ferrum.engines.a2a_names import thumbprint
from ferrum.engines.addresses import GuardedTransport, networks, web_url
from ferrum.services.team.record import short

# isort: split
import jwt
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.client.errors import A2AClientError
from a2a.types import a2a_pb2 as a2a  # after a2a_names, which turns its tracing off
from a2a.utils.errors import A2AError, TaskNotFoundError
from a2a.utils.signing import SignatureVerificationError, create_signature_verifier

_WAIT_SECONDS, _CALL_SECONDS = 30, 60
_AT_WORK = (a2a.TASK_STATE_SUBMITTED, a2a.TASK_STATE_WORKING)
_ALGORITHMS = ["ES256", "ES384", "RS256", "PS256", "EdDSA"]
_BAD_SIGNATURE = (
    SignatureVerificationError,
    httpx2.InvalidURL,
    StopIteration,
    LookupError,
    TypeError,
    AttributeError,
)
_MAX_TEXT = 4 << 20


async def call_agent(
    settings: Settings, request: pb.CallAgentRequest, patience: float | None = None
) -> pb.CallAgentResponse:
    url, message = web_url(request.url, "url"), _message(request)
    if not (message.parts or request.task_id) or (request.cancel and message.parts):
        raise InvalidArgumentError("give `text` to send, or else a `task_id` to get or cancel")
    wait = request.wait_seconds if request.HasField("wait_seconds") else _WAIT_SECONDS
    transport = _Transport(settings, url)
    try:
        async with httpx2.AsyncClient(
            transport=transport, timeout=_CALL_SECONDS, trust_env=False
        ) as http:
            base = str(url).removesuffix("/.well-known/agent-card.json")
            async with asyncio.timeout(_CALL_SECONDS):
                card = await A2ACardResolver(http, base).get_agent_card()
                key = await _key_of(card, http, url)
            if request.card_key and request.card_key != key:
                raise PreconditionError(
                    f"the card at {base} isn't signed with that `card_key`", field="card_key"
                )
            config = ClientConfig(streaming=False, polling=True, httpx_client=http)
            config.supported_protocol_bindings = ["JSONRPC", "HTTP+JSON"]
            client = ClientFactory(config).create(card)
            said = await _converse(client, request, message, min(wait, patience or wait))
    except TaskNotFoundError:
        missing = f"the agent at {url} has no task {request.task_id!r}"
        raise NotFoundError(missing, field="task_id") from None
    except (A2AClientError, httpx2.HTTPError, TimeoutError) as error:
        cause = short(str(error) or "it didn't answer in time", 500)
        raise UnavailableError(f"the agent at {url} can't be reached: {cause}") from error
    except (A2AError, httpx2.InvalidURL, ValueError) as error:
        raise PreconditionError(f"the agent at {url} refuses: {short(str(error), 500)}") from error
    said.agent, said.card_key = card.name, key
    return said


class _Transport(GuardedTransport):
    """Sends the agent's token to its own origin alone, whatever its card names."""

    def __init__(self, settings: Settings, url: httpx2.URL) -> None:
        super().__init__(networks(settings.fetch_allow))
        pairs = (entry.partition("=") for entry in settings.a2a_tokens.replace(",", " ").split())
        own = (key for at, _, key in pairs if _origin(web_url(at, "a2a_tokens")) == _origin(url))
        self._origin, self._token = _origin(url), next(own, "")

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if self._token and _origin(request.url) == self._origin:
            request.headers["authorization"] = f"Bearer {self._token}"
        request.headers["accept-encoding"] = "identity"
        response = await super().handle_async_request(request)
        try:
            if response.status_code == 401:
                raise UnauthenticatedError(
                    f"{request.url.host} wants a valid token, in FERRUM_A2A_TOKENS as URL=TOKEN"
                )
            body = b"".join([chunk async for chunk in _within_limit(response)])
        finally:
            await response.aclose()
        kind = {"content-type": response.headers.get("content-type", "")}
        return httpx2.Response(response.status_code, headers=kind, content=body)


async def _within_limit(response: httpx2.Response) -> AsyncIterator[bytes]:
    async for chunk in response.aiter_raw():
        if response.num_bytes_downloaded > MAX_MESSAGE_BYTES:
            raise LimitExceededError("the agent's answer is larger than the limit of 16 MiB")
        yield chunk


def _origin(url: httpx2.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


async def _key_of(card: a2a.AgentCard, http: httpx2.AsyncClient, url: httpx2.URL) -> str:
    """The thumbprint of the key that signed the card. Empty unless the agent itself serves it."""
    if not card.signatures:
        return ""
    try:
        header = json.loads(base64.urlsafe_b64decode(f"{card.signatures[0].protected}=="))
        where = httpx2.URL(header.get("jku", ""))
        if _origin(where) != _origin(url):
            return ""
        keys = (await http.get(where)).json()["keys"]
        key = next(key for key in keys if key["kid"] == header["kid"])
        create_signature_verifier(lambda *_: jwt.PyJWK(key), _ALGORITHMS)(card)
        return thumbprint(key)
    except _BAD_SIGNATURE as error:
        raise PreconditionError(f"the signature of the card at {url} is wrong") from error


def _message(request: pb.CallAgentRequest) -> a2a.Message:
    message = a2a.Message(
        message_id=request.request_id or secrets.token_hex(16),
        role=a2a.ROLE_USER,
        task_id=request.task_id,
        context_id=request.context_id,
    )
    if request.text:
        message.parts.add(text=request.text)
    if request.data:
        ParseDict(to_json(request)["data"], message.parts.add().data)
    mandates = {"checkout": request.checkout_mandate, "payment": request.payment_mandate}
    for name, chain in mandates.items():
        if chain:
            ParseDict({ap2_parts.KEYS[name]: chain}, message.parts.add().data)
            message.extensions[:] = [ap2_parts.EXTENSION_URI]
    return message


async def _converse(
    client: Client, request: pb.CallAgentRequest, message: a2a.Message, wait: float
) -> pb.CallAgentResponse:
    deadline = time.monotonic() + wait
    receipt = None
    if request.cancel:
        task = await client.cancel_task(a2a.CancelTaskRequest(id=request.task_id))
    elif message.parts:
        replies = client.send_message(a2a.SendMessageRequest(message=message))
        first, *_ = [reply async for reply in replies]
        if first.HasField("message"):
            return _said(first.message.parts, context_id=first.message.context_id)
        task = first.task
        receipt = MessageToDict(task.metadata).get(ap2_parts.KEYS["payment_receipt"])
    else:
        task = await client.get_task(a2a.GetTaskRequest(id=request.task_id))
    pause = 0.1
    while (left := deadline - time.monotonic()) > 0 and not request.cancel:
        # Whoever only looks at a task that needs input is waiting for someone else to give it.
        stays = task.status.state == a2a.TASK_STATE_INPUT_REQUIRED and not message.parts
        if task.status.state not in _AT_WORK and not stays:
            break
        pause = min(2 * pause, 5)
        await asyncio.sleep(min(pause, left))
        task = await client.get_task(a2a.GetTaskRequest(id=task.id))
    return _said(
        [part for artifact in task.artifacts for part in artifact.parts],
        task_id=task.id,
        context_id=task.context_id,
        state=a2a.TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower(),
        message=_text(task.status.message.parts),
        payment_receipt=str(receipt or ""),
    )


def _said(parts: Sequence[a2a.Part], **fields: Any) -> pb.CallAgentResponse:
    data = [MessageToDict(part.data) for part in parts if part.HasField("data")]
    return from_json({"text": _text(parts), "data": data, **fields}, pb.CallAgentResponse)


def _text(parts: Sequence[a2a.Part]) -> str:
    return short("\n".join(part.text for part in parts if part.text), _MAX_TEXT)
