"""What the commands of `ferrum persona` share: their arguments, their client and their output."""

from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any

import click
from google.protobuf.message import Message

from ferrum.api.persona.v1 import persona_pb2 as pb
from ferrum.cli.common.embeddings import finishing_download
from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option
from ferrum.cli.common.session import Session, with_session
from ferrum.client import Ferrum, to_json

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

namespace_option = click.option(
    "-n", "--namespace", default="default", metavar="NAME", show_default=True, help="Whose persona."
)


def as_person(command: Callable[..., Awaitable[Answer]]) -> Callable[..., None]:
    """Run a command with an operator's persona client as its first argument; print its answer."""

    @wraps(command)
    async def run(session: Session, as_json: bool, **arguments: Any) -> None:
        async with session.host() as host:
            result, words = await command(Ferrum(host, session.operator([])).persona, **arguments)
        if as_json:
            # In ASCII, so that characters which show as nothing can't hide in it.
            print_json(to_json(result), ascii_only=True)
        else:
            click.echo(words)

    return json_option(with_session(finishing_download(run)))
