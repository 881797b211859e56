"""Who is signed in. A cookie names a session, and holds no token."""

import hmac
import secrets
import time
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from google.protobuf.timestamp_pb2 import Timestamp

from ferrum.api.access.v1.access_pb2 import Grant
from ferrum.client import CallContext, Ferrum, NotFoundError, UnauthenticatedError
from ferrum.client.context import OPERATOR
from ferrum.host.gate import Gate

LINK_MINUTES, SESSION_HOURS = 5, 12

_LINK = "console-link-"
_MAX_SESSIONS = 1000
_USED_LINK = "That link has been used, or has expired. `ferrum console` makes another."


@dataclass
class Session:
    context: CallContext
    authorization: str = ""
    """The header of the token that it rests on, if it does."""
    workspace: int = 0
    """Which root it looks at."""
    form_key: str = field(default_factory=secrets.token_urlsafe)
    ends: float = field(default_factory=lambda: time.time() + SESSION_HOURS * 3600)

    def sent(self, form_key: str) -> bool:
        """Another site can make a browser send the cookie, but can't read this key."""
        return hmac.compare_digest(form_key.encode(errors="replace"), self.form_key.encode())


async def new_link(operator: Ferrum, url: str) -> str:
    """Its key is a token, so any server of the data folder takes it, and using it revokes it."""
    (expiry := Timestamp()).FromDatetime(datetime.now(UTC) + timedelta(minutes=LINK_MINUTES))
    for token in (await operator.access.list_tokens()).tokens:
        if token.name.startswith(_LINK) and token.expires_at.seconds < time.time():
            await operator.access.revoke_token(name=token.name)
    issued = await operator.access.create_token(
        name=_LINK + secrets.token_hex(4), grant=Grant(operator=True), expires_at=expiry
    )
    return f"{url.rstrip('/')}/console/enter?key={issued.secret}"


class Sessions:
    """Each method that signs in returns the cookie's value, or raises UnauthenticatedError."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._open: dict[str, Session] = {}

    async def by_link(self, key: str) -> str:
        try:
            context = await self._operator(f"Bearer {key}")
            if not (name := context.principal.removeprefix("token:")).startswith(_LINK):
                raise UnauthenticatedError
            await Ferrum(self._gate, context).access.revoke_token(name=name)
        except (UnauthenticatedError, NotFoundError):
            raise UnauthenticatedError(_USED_LINK) from None
        # Only the data folder's owner can have made it.
        return self._add(Session(replace(context, principal=CallContext.principal)))

    async def by_token(self, token: str) -> str:
        authorization = f"Bearer {token.strip()}"
        return self._add(Session(await self._operator(authorization), authorization))

    async def find(self, cookie: str) -> Session:
        if not (session := self._open.get(cookie)) or session.ends < time.time():
            raise UnauthenticatedError("Your sign-in has expired." if cookie else "")
        if session.authorization:
            session.context = await self._operator(session.authorization)
        return session

    def end(self, cookie: str) -> None:
        self._open.pop(cookie, None)

    async def _operator(self, authorization: str) -> CallContext:
        if OPERATOR not in (context := await self._gate.admit(authorization)).scopes:
            raise UnauthenticatedError("That token is an agent's. The console needs an operator's.")
        return context

    def _add(self, session: Session) -> str:
        if len(self._open) >= _MAX_SESSIONS:
            del self._open[next(iter(self._open))]
        self._open[cookie := secrets.token_urlsafe()] = session
        return cookie
