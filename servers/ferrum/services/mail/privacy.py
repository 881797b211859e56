"""Mailboxes' names, and who may read which. One that is named as a token is that token's alone."""

import re
import unicodedata
from collections.abc import Collection, Iterable

from ferrum.api.mail.v1.mail_pb2 import Mail
from ferrum.client import CallContext, Ferrum, InvalidArgumentError, PermissionDeniedError
from ferrum.client.context import OPERATOR

_NAME = re.compile(r"\w[\w.@:-]*(?: [\w.@:-]+)*")


class Caller:
    def __init__(self, context: CallContext, ferrum: Ferrum) -> None:
        self._ferrum = ferrum
        self._is_operator = OPERATOR in context.scopes
        self.token = context.principal.partition("token:")[2]
        """Its name. A caller on this machine has none."""

    async def mailbox(self, given: str) -> str:
        """The mailbox's name. Raises PermissionDeniedError if it is another token's."""
        name = mailbox_name(given, "recipient")
        if await self._closed([name]):
            message = f"only the token {name} may read that mailbox"
            raise PermissionDeniedError(message, field="recipient")
        return name

    async def received(self, messages: Collection[Mail]) -> list[Mail]:
        """Those that are in a mailbox which it may read."""
        closed = await self._closed(mail.recipient for mail in messages)
        return [mail for mail in messages if mail.recipient not in closed]

    async def sent_or_received(self, messages: Collection[Mail]) -> list[Mail]:
        closed = await self._closed(mail.recipient for mail in messages)
        return [m for m in messages if m.recipient not in closed or m.sender == self.token]

    async def _closed(self, names: Iterable[str]) -> set[str]:
        """Those of the mailboxes that are private to another token."""
        others = set(names) - {self.token}
        if not self.token or self._is_operator or not others:
            return set()
        return set((await self._ferrum.access.find_tokens(names=others)).names)


def mailbox_name(given: str, field: str) -> str:
    if not _NAME.fullmatch(name := unicodedata.normalize("NFC", given).strip().lower()):
        message = f"{given!r} can't name a mailbox; use letters, digits and ._@:-, as in reviewer-2"
        raise InvalidArgumentError(message, field=field)
    return name
