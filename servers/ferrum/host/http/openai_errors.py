"""Errors as OpenAI's clients expect them."""

import re
from typing import Any

from starlette.responses import JSONResponse
from starlette.types import Scope

from ferrum.client import FerrumError, LimitExceededError
from ferrum.core.database import OUTAGE
from ferrum.host.http.replies import error_response, http_status

SCHEMA = {
    "type": "object",
    "properties": {"error": {"type": "object", "required": ["message", "type", "param", "code"]}},
    "required": ["error"],
}

# The last two aren't served, but OpenAI's clients ask for them.
_PATHS = re.compile(r"/v1/(chat/completions|embeddings|models|completions|responses)(/|$)")
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_CODES = {"UNAUTHENTICATED": "invalid_api_key", "NOT_FOUND": "model_not_found"}
# gRPC has one status for every limit, but clients shorten, give up or wait according to which.
_LIMITS = {
    "context": (400, "context_length_exceeded"),
    "budget": (429, "insufficient_quota"),
    "credit": (429, "insufficient_quota"),
    "rate": (429, "rate_limit_exceeded"),
}


def error_response_at(scope: Scope, error: FerrumError, status: int | None = None) -> JSONResponse:
    """In the shape that the clients of the request's path expect."""
    path = scope["path"].removeprefix(scope.get("root_path", ""))
    if path.endswith("/mcp") and error.reason == OUTAGE:
        # Of any other body, an MCP client says only that the server returned an error.
        detail = {"code": -32603, "message": str(error), "data": {"reason": error.reason}}
        return JSONResponse({"jsonrpc": "2.0", "id": None, "error": detail}, 503)
    if not _PATHS.match(path):
        return error_response(error, status)
    status, body = openai_error(error, status)
    headers = {"WWW-Authenticate": 'Bearer realm="ferrum"'} if status == 401 else {}
    if body["error"]["code"] == "insufficient_quota":
        headers["X-Should-Retry"] = "false"
    return JSONResponse(body, status, headers)


def openai_error(error: FerrumError, status: int | None = None) -> tuple[int, dict[str, Any]]:
    """The HTTP status and the body."""
    code = error.status.lower()
    if status is None:
        status, code = _meaning(error)
    kind = _TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    detail = {"message": str(error), "type": kind, "param": error.field or None, "code": code}
    return status, {"error": detail}


def _meaning(error: FerrumError) -> tuple[int, str]:
    if error.reason in _LIMITS:
        return _LIMITS[error.reason]
    if isinstance(error, LimitExceededError):  # of size, which trying again won't mend
        return 400, "invalid_argument" if error.field else "resource_exhausted"
    return http_status(error), _CODES.get(error.status, error.status.lower())
