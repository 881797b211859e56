"""What the commands of `ferrum memory` share."""

import os
from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import click
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from ferrum.api.memory.v1.memory_client import MemoryClient
from ferrum.cli.session import Session, complete_folder, json_option, print_json, with_session
from ferrum.client import Ferrum, to_json


class Where(TypedDict):
    namespace: str
    workspace: str


class Call(NamedTuple):
    memory: MemoryClient
    where: Where
    as_json: bool

    def show(self, reply: Message, *lines: str) -> None:
        if self.as_json:
            print_json(to_json(reply))
        for line in () if self.as_json else lines:
            click.echo(line)


class _Text(click.ParamType[str]):
    name = "text"

    def convert(self, value: str, param: Any, ctx: Any) -> str:
        if any("\ud800" <= character <= "\udfff" for character in value):
            self.fail("it has bytes that aren't text in this terminal's encoding", param, ctx)
        return value


class _Time(click.ParamType[Timestamp]):
    name = "time"

    def convert(self, value: str, param: Any, ctx: Any) -> Timestamp:
        moment = Timestamp()
        try:
            moment.FromDatetime(datetime.fromisoformat(value.strip().upper()))
        except (ValueError, OverflowError):
            self.fail(f"{value!r} is no time such as 2026-01-31 or 2026-01-31T09:00Z", param, ctx)
        return moment


TEXT, TIME = _Text(), _Time()
_Command = Callable[..., Awaitable[int | None]]


def in_namespace(work: _Command) -> Callable[..., None]:
    @click.option("-n", "--namespace", type=TEXT, default="", help="A shared namespace.")
    @click.option("--root", metavar="DIR", shell_complete=complete_folder, help="Another project.")
    @json_option
    @with_session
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


def here() -> tuple[list[str], str]:
    """The roots and the workspace that give a repository's memories from any folder in it."""
    folder = Path.cwd().resolve()
    above = [up for up in (folder, *folder.parents) if not Path.home().resolve().is_relative_to(up)]
    if not above:
        return [], ""
    top = next((up for up in above if os.path.lexists(up / ".git")), folder)
    return [str(top)], "" if top == folder else str(folder)


def filter_options(work: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--limit", type=click.IntRange(1, 200), help="How many at most."),
        click.option("--until", type=TIME, help="Only before then."),
        click.option("--since", type=TIME, help="Only from then on."),
        click.option("--session", "session_id", type=TEXT, help="Only of this session."),
        click.option("--kind", type=TEXT, help="Only of this kind."),
        click.option("--tag", "tags", type=TEXT, multiple=True, help="Only with this tag."),
    ):
        work = option(work)
    return work


def safe(text: str) -> str:
    """Agents wrote it, so it mustn't be able to drive the terminal."""
    return "".join(
        c if c in "\n\t" or not (c < " " or "\x7f" <= c <= "\x9f") else "\ufffd" for c in text
    )
