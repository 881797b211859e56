"""What the commands of `ferrum persona` share: their arguments, their client and their output."""

import json
import math
from collections.abc import Awaitable, Callable, Iterable
from functools import wraps
from typing import Any, TypeVar, cast

import click
from google.protobuf.message import Message

from ferrum.api.persona.v1 import persona_pb2 as pb
from ferrum.cli.session import Session, json_option, with_session
from ferrum.client import Ferrum, InvalidArgumentError, to_json

M = TypeVar("M", bound=Message)

Answer = tuple[Message, str]
"""A command's result, and the same in words."""

KINDS = {
    "profile": pb.KIND_PROFILE,
    "preference": pb.KIND_PREFERENCE,
    "prompt": pb.KIND_PROMPT,
    "skill": pb.KIND_SKILL,
}
KIND = click.Choice(list(KINDS), case_sensitive=False)
COUNT = click.IntRange(1, 1_000_000_000)
_PAGE_SIZE = 200

limit_option = click.option(
    "--limit", type=COUNT, default=20, metavar="N", show_default=True, help="The most to show."
)
namespace_option = click.option(
    "--namespace", default="default", metavar="NAME", show_default=True, help="Whose persona."
)


def as_person(command: Callable[..., Awaitable[Answer]]) -> Callable[..., None]:
    """Run a command with an operator's persona client as its first argument; print its answer."""

    @wraps(command)
    async def run(session: Session, as_json: bool, **arguments: Any) -> None:
        for name, value in arguments.items():
            _require_text(name, value if isinstance(value, tuple) else [value])
        async with session.host() as host:
            result, words = await command(Ferrum(host, session.operator([])).persona, **arguments)
        # In ASCII, since JSON would otherwise pass C1 controls and bidi marks to the terminal.
        click.echo(json.dumps(to_json(result), indent=2) if as_json else words)

    return json_option(with_session(run))


async def pages(
    call: Callable[..., Awaitable[M]], limit: float = math.inf, **arguments: object
) -> M:
    """One response with the first `limit` entries, from as many pages as that takes."""
    whole: Any = await call(**arguments, limit=min(limit, _PAGE_SIZE))
    entries = getattr(whole, whole.DESCRIPTOR.fields_by_number[1].name)
    while whole.next_page_token and len(entries) < limit:
        size = min(limit - len(entries), _PAGE_SIZE)
        token, whole.next_page_token = whole.next_page_token, ""
        whole.MergeFrom(await call(**arguments, limit=size, page_token=token))
    return cast(M, whole)


def _require_text(name: str, values: Iterable[object]) -> None:
    try:
        "".join(value for value in values if isinstance(value, str)).encode()
    except UnicodeEncodeError:
        raise InvalidArgumentError(f"the {name} has bytes that aren't UTF-8 text") from None
