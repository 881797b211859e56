"""A host's failures as Ferrum's errors, and which of them are worth another try."""

import math
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime

import httpx2

from ferrum.client.errors import (
    FerrumError,
    InvalidArgumentError,
    LimitExceededError,
    NotFoundError,
    PermissionDeniedError,
    PreconditionError,
    UnauthenticatedError,
    UnavailableError,
)
from ferrum.services.inference.engine import TransientError
from ferrum.services.inference.hosted.account import Account

_ERRORS: dict[int, tuple[type[FerrumError], str]] = {
    300: (PreconditionError, "redirects, which is never followed; correct {url}"),
    400: (InvalidArgumentError, "refused the request"),
    401: (UnauthenticatedError, "refused the key in {key}"),
    402: (PreconditionError, "wants payment first"),
    403: (PermissionDeniedError, "doesn't allow this key to do that"),
    404: (NotFoundError, "has no such model, or {url} is wrong"),
    408: (UnavailableError, "ran out of time; try again"),
    409: (UnavailableError, "met a conflict; try again"),
    413: (LimitExceededError, "can't take so long a prompt"),
    429: (LimitExceededError, "is limiting this key's rate; try again later"),
    500: (UnavailableError, "failed; try again"),
}
_REASONS = {402: "credit", 413: "context", 429: "rate"}
_TRANSIENT = (408, 409, 429, 500)
# An error within a stream has only its type to tell what the status would have been.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
}
_UNPAID = re.compile(r"insufficient_quota|billing_error|credit balance")
_TOO_LONG = re.compile(
    r"prompt is too long|context_length_exceeded|maximum.context|exceed.{,20}context"
)


@contextmanager
def explained(account: Account, sdk_error: type[Exception]) -> Iterator[None]:
    """No error keeps its cause, which may quote the key."""
    try:
        yield
    except (sdk_error, httpx2.HTTPError, ValueError, RecursionError) as error:
        body = getattr(error, "body", None)
        if (response := getattr(error, "response", None)) is not None:
            raise refusal(account, body, response.status_code, response.headers) from None
        if body is not None:
            raise refusal(account, body) from None
        cause = _quoted(account, str(error.__cause__ or error) or type(error).__name__)
        message = f"no whole reply came from {account.url.host} ({cause})"
        raise TransientError(
            UnavailableError(f"{message}; check the connection and try again")
        ) from None


def cut_off(account: Account) -> TransientError:
    message = f"the reply from {account.url.host} was cut off; try again"
    return TransientError(UnavailableError(message))


def refusal(
    account: Account, body: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> FerrumError | TransientError:
    """What an error's body stands for. It comes with status 200 once a stream has begun."""
    detail = body.get("error", body) if isinstance(body, dict) else body
    said = (detail.get("message") if isinstance(detail, dict) else None) or detail
    status = _meaning(status, detail)
    kind, problem = _ERRORS[status]
    problem = problem.format(key=account.key_variable, url=account.url_variable)
    quote = f" ({_quoted(account, str(said))})" if said else ""
    message = f"{account.url.host}, asked for {account.model.id}, {problem}{quote}"
    error = kind(message, reason=_REASONS.get(status, ""))
    return TransientError(error, _pause(headers or {})) if status in _TRANSIENT else error


def _meaning(status: int, detail: object) -> int:
    """The status in `_ERRORS` that says it best."""
    if status < 300:
        match detail:
            case {"code": int(code)} if 400 <= code < 600:
                status = code
            case {"type": str(kind)} if kind in _STATUS_OF_TYPE:
                status = _STATUS_OF_TYPE[kind]
            case _:
                status = 500
    if _UNPAID.search(str(detail)):
        return 402
    if status != 429 and _TOO_LONG.search(str(detail)):
        return 413
    return status if status in _ERRORS else min(status // 100 * 100, 500)


def _pause(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit):
                return max(seconds, 0)
    with suppress(KeyError, ValueError, OverflowError):
        return max(parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(), 0)
    return None


def _quoted(account: Account, said: str) -> str:
    if key := re.escape(account.key):
        # A local server's key may be as short as "x", which other words contain.
        said = re.sub(key if len(account.key) >= 8 else rf"(?<!\w){key}(?!\w)", "[key]", said)
    return " ".join(said.split())[:500]
