"""A line of input as a JSON-RPC message, or the error that tells its sender what is wrong.

The SDK drops most such lines unanswered, which leaves a client waiting until it times out.
"""

import codecs
import json
import re
from dataclasses import dataclass
from typing import Any

import mcp_types
from mcp_types import INVALID_REQUEST, PARSE_ERROR, JSONRPCMessage, RequestId
from pydantic_core import ValidationError, from_json

# Well above the limit on a request, so that most oversized ones get their tool's own error.
MAX_LINE_BYTES = 64 * 1024 * 1024
EDGE_BYTES = 1024
"""How much of each end of an unreadable line is searched for its id."""

# Clients write the id before `params` or after it, so only these can lie between it and an end.
_OTHER = rb'\s*"(?:jsonrpc|method)"\s*:\s*"[\w./]*"\s*'
_ID = rb'\s*"id"\s*:\s*(0|-?[1-9]\d{0,17}|"[ !#-\[\]-~]*")\s*'
_ID_AT_HEAD = re.compile(rb"\{(?:%b,)*%b[,}]" % (_OTHER, _ID))
_ID_AT_TAIL = re.compile(rb",%b(?:,%b)*\}\s*\Z" % (_ID, _OTHER))


@dataclass
class RefusedError(Exception):
    """The line is no message that can be served."""

    code: int
    reason: str
    id: RequestId | None = None

    def reply(self) -> mcp_types.JSONRPCError:
        error = mcp_types.ErrorData(code=self.code, message=self.reason)
        return mcp_types.JSONRPCError(jsonrpc="2.0", id=self.id, error=error)


def parse(line: bytes) -> JSONRPCMessage:
    """Raises RefusedError."""
    try:
        data = from_json(line.removeprefix(codecs.BOM_UTF8))
    except ValueError as error:
        if "recursion limit" in str(error):
            reason = "the message is nested more than 200 levels deep"
            raise RefusedError(INVALID_REQUEST, reason, _id_at(line, line)) from None
        # The last id of a line that was cut short may be an argument.
        tail = b"" if "EOF" in str(error) else line
        reason = f"a line must be one message, as JSON in UTF-8: {error}"
        raise RefusedError(PARSE_ERROR, reason, _id_at(line, tail)) from None
    if not isinstance(data, dict):
        raise RefusedError(INVALID_REQUEST, "a message must be a JSON object; send no batches")
    try:
        return _message(data)
    except ValidationError as error:
        fault = error.errors()[0]
        reason = f"this is no JSON-RPC 2.0 message: `{fault['loc'][0]}`: {fault['msg']}"
        id = data.get("id")
        raise RefusedError(
            INVALID_REQUEST, reason, id if type(id) in (int, str) else None
        ) from None


def too_long(head: bytes, tail: bytes) -> RefusedError:
    reason = "the message is longer than the limit of 64 MiB"
    return RefusedError(INVALID_REQUEST, reason, _id_at(head, tail))


def _message(data: dict[str, Any]) -> JSONRPCMessage:
    """The kind is chosen here, or a request with a wrong id would pass for a notification."""
    if "method" not in data and "result" in data:
        return mcp_types.JSONRPCResponse.model_validate(data)
    if "method" not in data and "error" in data:
        return mcp_types.JSONRPCError.model_validate(data)
    # Some clients write a notification's id as null.
    notifies = data.get("id") is None and str(data.get("method")).startswith("notifications/")
    if "id" not in data or notifies:
        return mcp_types.JSONRPCNotification.model_validate(data)
    return mcp_types.JSONRPCRequest.model_validate(data)


def _id_at(head: bytes, tail: bytes) -> RequestId | None:
    start = head[:EDGE_BYTES].removeprefix(codecs.BOM_UTF8).lstrip()
    found = _ID_AT_HEAD.match(start) or _ID_AT_TAIL.search(tail[-EDGE_BYTES:])
    return json.loads(found[1]) if found else None
