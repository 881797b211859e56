"""What a message asks for: a new workflow, or a person's decision."""

import hashlib
import json
from typing import Any

from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import ContentTypeNotSupportedError
from google.protobuf.json_format import MessageToDict

from ferrum.api.payments.v1 import payments_pb2 as payments
from ferrum.api.team.v1.team_pb2 import DecideRequest, SubmitRequest
from ferrum.api.team.v1.workflow_pb2 import KIND_ANSWER
from ferrum.client import Ferrum, InvalidArgumentError, PreconditionError, from_json
from ferrum.engines import ap2_parts
from ferrum.engines.a2a_names import TEAM_REQUEST
from ferrum.services.payments.ap2.a2a import Carried
from ferrum.services.payments.ap2.refusal import RefusedError

_SETTINGS, _NONCE = "ferrum", "ap2.nonce"
_UNDERSTOOD = {TEAM_REQUEST, _SETTINGS, _NONCE, *ap2_parts.KEYS.values()}


def submission(message: a2a.Message) -> SubmitRequest:
    """Data that means nothing here becomes a part of the goal."""
    if any(part.WhichOneof("content") in ("raw", "url") for part in message.parts):
        raise ContentTypeNotSupportedError(message="send text or data parts; files aren't read")
    data = _data(message)
    if not isinstance(settings := data.get(_SETTINGS, {}), dict):
        raise InvalidArgumentError(f"`{_SETTINGS}` must hold the arguments of team_submit")
    request = from_json(settings, SubmitRequest)
    others = {key: value for key, value in data.items() if key not in _UNDERSTOOD}
    texts = [part.text for part in message.parts]
    if others:
        texts.append(json.dumps(others))
    request.goal = "\n\n".join(filter(None, texts))
    if TEAM_REQUEST in data:
        request.kind = KIND_ANSWER
        request.goal = str(data[TEAM_REQUEST])
    request.context_id = message.context_id
    request.request_id = _identity(message)
    del request.notes[:]
    request.dry_run = False
    return request


def decision(message: a2a.Message) -> DecideRequest | None:
    data = _data(message)
    if len(verbs := data.keys() & {"approve", "reject"}) != 1:
        return None
    fields: dict[str, Any] = {name: data[name] for name in ("reason", "redo") if name in data}
    (verb,) = verbs
    return from_json({"id": data[verb], "approve": verb == "approve", **fields}, DecideRequest)


def has_mandate(message: a2a.Message) -> bool:
    return ap2_parts.KEYS["payment"] in _data(message)


async def accept_payment(
    ferrum: Ferrum, message: a2a.Message
) -> payments.VerifyMandateResponse | None:
    """Verifies and uses up the message's payment mandate, if it has one. Safe to retry."""
    try:
        carried = Carried.in_message(MessageToDict(message))
    except RefusedError as error:
        raise InvalidArgumentError(str(error)) from None
    if not (carried.payment or carried.checkout):
        return None
    if not (carried.payment and carried.checkout):
        raise InvalidArgumentError("a payment mandate and its checkout mandate must come together")
    verified = await ferrum.payments.verify_mandate(
        family=payments.FAMILY_PAYMENT,
        token=carried.payment,
        companion=carried.checkout,
        nonce=str(_data(message).get(_NONCE, "")),
        request_id=_identity(message),
    )
    if verified.verdict != payments.VERDICT_ACCEPT:
        raise PreconditionError(f"the mandate is refused ({verified.reason}): {verified.detail}")
    return verified


def _identity(message: a2a.Message) -> str:
    """A retry is the same in every part. Some senders give one id to several messages."""
    return f"a2a/{hashlib.sha256(message.SerializeToString(deterministic=True)).hexdigest()}"


def _data(message: a2a.Message) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for value in (MessageToDict(part.data) for part in message.parts if part.HasField("data")):
        merged |= value if isinstance(value, dict) else {"data": value}
    return merged
