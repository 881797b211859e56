"""What every request must pass: its Host, its Origin, its token and its size."""

import ipaddress
import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ferrum.client import LimitExceededError, PermissionDeniedError
from ferrum.client.channel import MAX_MESSAGE_BYTES
from ferrum.core.failures import explain
from ferrum.host.a2a.paths import CARD_PATH, KEYS_PATH
from ferrum.host.gate import Gate
from ferrum.host.http.openai_errors import error_response_at

MAX_HEADER_BYTES = 64 * 1024

_OPEN_PATHS = ("/health", CARD_PATH, KEYS_PATH)
_PAGES = re.compile(r"/|/console(/.*)?", re.DOTALL)
"""A browser has a cookie in place of a token, which the pages check themselves."""
_MAX_FORM_MIB = 1
_PREFIX = re.compile(r"(/[\w.~-]+)+", re.ASCII)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Guard:
    """Leaves the caller's context in `request.state.context`."""

    def __init__(self, app: ASGIApp, gate: Gate, hosts: Iterable[str], has_pages: bool) -> None:
        self._app, self._has_pages = app, has_pages
        self._gate = gate
        self._names = {*_LOOPBACK, *(_hostname(host) for host in hosts)} - {""}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        headers = Headers(scope=scope)
        path = scope["path"].rstrip("/") or "/"
        # A proxy that serves this under a prefix says so, and the SSE transport must know.
        prefix = headers.get("x-forwarded-prefix", "").rstrip("/")
        prefix = prefix if _PREFIX.fullmatch(prefix) else ""
        scope = {**scope, "path": prefix + path, "root_path": prefix}
        try:
            if sum(len(name) + len(value) for name, value in headers.raw) > MAX_HEADER_BYTES:
                raise LimitExceededError(
                    "the request's headers are larger than the limit of 64 KiB"
                )
            self._check_site(headers)
            if self._has_pages and _PAGES.fullmatch(path):
                receive = await _buffered(headers, receive, _MAX_FORM_MIB)
            elif path not in _OPEN_PATHS:
                context = await self._gate.admit(headers.get("authorization", ""))
                scope["state"] = {"context": context}
                receive = await _buffered(headers, receive)
        except Exception as error:
            code = 413 if isinstance(error, LimitExceededError) else None
            await error_response_at(scope, explain(error), code)(scope, receive, send)
            return
        await self._app(scope, receive, send)

    def _check_site(self, headers: Headers) -> None:
        """A web page can point its own name at this machine, but can't be served from its IP."""
        host = headers.get("host", "")
        origin = headers.get("origin")
        name = _hostname(host)
        if name not in self._names and not _is_ip(name):
            raise PermissionDeniedError(
                f"this server doesn't answer to the name {name[:100]!r}; "
                "start it with `--allow-host NAME`"
            )
        if origin is not None:
            site = origin.partition("://")[2]
            if site.lower() != host.lower() and _hostname(site) not in self._names:
                raise PermissionDeniedError(f"pages of {origin[:100]!r} may not call this server")


def _hostname(authority: str) -> str:
    try:
        return (urlsplit(f"//{authority.rpartition('://')[2]}").hostname or "").rstrip(".")
    except ValueError:
        return ""


def _is_ip(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


async def _buffered(
    headers: Headers, receive: Receive, mib: int = MAX_MESSAGE_BYTES >> 20
) -> Receive:
    """Read the body, within its limit, and give a `receive` that plays it back."""
    _check_length(int(headers.get("content-length", 0)), mib)
    body = bytearray()
    while (last := await receive())["type"] == "http.request":
        body += last.get("body", b"")
        _check_length(len(body), mib)
        if not last.get("more_body"):
            # PowerShell and Notepad begin UTF-8 with a byte order mark.
            last = {"type": "http.request", "body": bytes(body).removeprefix(b"\xef\xbb\xbf")}
            break
    unread = [last]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


def _check_length(length: int, mib: int) -> None:
    if length > mib << 20:
        raise LimitExceededError(f"the request's body is larger than the limit of {mib} MiB")
