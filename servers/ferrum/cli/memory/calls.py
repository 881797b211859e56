"""What the commands of `ferrum memory` share."""

from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any, NamedTuple

from google.protobuf.message import Message

from ferrum.api.memory.v1.memory_client import MemoryClient
from ferrum.cli.common.embeddings import finishing_download
from ferrum.cli.common.options import json_option, namespace_option, root_option
from ferrum.cli.common.output import show
from ferrum.cli.common.places import Where, here
from ferrum.cli.common.session import Session, with_session
from ferrum.client import Ferrum


class Call(NamedTuple):
    memory: MemoryClient
    where: Where
    as_json: bool

    def show(self, reply: Message, *lines: str) -> None:
        show(reply, self.as_json, lines)


_Command = Callable[..., Awaitable[int | None]]


def in_namespace(work: _Command) -> Callable[..., None]:
    @namespace_option
    @root_option
    @json_option
    @with_session
    @finishing_download
    @wraps(work)
    async def run(
        session: Session, namespace: str, root: str | None, as_json: bool, **arguments: Any
    ) -> int | None:
        roots, workspace = ([root], "") if root else here()
        async with session.host() as host:
            memory = Ferrum(host, session.context_in(roots)).memory
            where = Where(namespace=namespace, workspace=workspace)
            return await work(Call(memory, where, as_json), **arguments)

    return run
