"""`ferrum memory`."""

import sys
from datetime import UTC
from typing import Any

import click

from ferrum.api.memory.v1 import memories_pb2 as pb
from ferrum.cli.memory_options import TEXT, TIME, Call, filter_options, in_namespace, safe
from ferrum.cli.memory_transfer import export, import_
from ferrum.client import InvalidArgumentError
from ferrum.core.text import decode


@click.group("memory")
def command() -> None:
    """Store, search, forget, export and import memories.

    They are those of the repository that you are in, unless you give --namespace. In the home
    folder they are your personal ones. Times without a zone are in UTC.
    """


command.add_command(export)
command.add_command(import_)


@command.command()
@click.argument("text", type=TEXT)
@click.option("--key", type=TEXT, help="A fact's name. The newest version replaces older ones.")
@click.option("--tag", "tags", type=TEXT, multiple=True, help="A label; repeat for more.")
@click.option("--kind", type=TEXT, help="Such as decision or task.")
@click.option("--session", "session_id", type=TEXT, help="Its session.")
@click.option("--at", "occurred_at", type=TIME, help="When it happened.")
@in_namespace
async def store(call: Call, text: str, **fields: Any) -> None:
    """Remember TEXT, or standard input for -, and print its id."""
    if text == "-":
        if (piped := decode(sys.stdin.buffer.read())) is None:
            raise InvalidArgumentError("standard input is binary, not text")
        text = piped.content
    stored = await call.memory.store_memory(text=text, **fields, **call.where)
    call.show(stored, stored.id)
    if stored.superseded == stored.id and not call.as_json:
        click.echo(
            "It is older than its key's current version, so it is only in the history.", err=True
        )


@command.command()
@click.argument("query", type=TEXT, nargs=-1, required=True)
@filter_options
@in_namespace
async def search(call: Call, query: tuple[str, ...], **filters: Any) -> int:
    """Find memories by meaning and by words. Exits with 1 if there is none."""
    found = await call.memory.search_memories(query=" ".join(query), **filters, **call.where)
    call.show(found, *map(_shown, found.results))
    if not call.as_json:
        for note in filter(None, [found.note, not found.results and "Nothing was found."]):
            click.echo(note, err=True)
    return 0 if found.results else 1


@command.command("list")
@click.option("--page-token", type=TEXT, help="Where to go on from.")
@filter_options
@in_namespace
async def list_(call: Call, **filters: Any) -> None:
    """List memories, the last stored first."""
    page = await call.memory.list_memories(**filters, **call.where)
    more = [f"For more, add --page-token {page.next_page_token}"] if page.next_page_token else []
    call.show(page, *(list(map(_shown, page.memories)) or ["There is no memory here."]), *more)


@command.command()
@click.argument("id", type=TEXT, required=False)
@click.option("--key", type=TEXT, help="The current version of this fact.")
@in_namespace
async def get(call: Call, id: str | None, key: str | None) -> None:
    """Show a memory with its history and links."""
    whole = page = await call.memory.get_memory(id=id, key=key, **call.where)
    while token := page.next_page_token:
        page = await call.memory.get_memory(id=whole.memory.id, page_token=token, **call.where)
        whole.history.extend(page.history)
        whole.links.extend(page.links)
    whole.next_page_token = ""
    call.show(
        whole,
        _shown(whole.memory),
        *(f"before: {_shown(version)}" for version in whole.history),
        *(f"link: {link.source} {safe(link.relation)} {link.target}" for link in whole.links),
    )


@command.command()
@click.argument("ids", type=TEXT, nargs=-1)
@click.option("--key", type=TEXT, help="Every version of this fact.")
@click.option("--session", "session_id", type=TEXT, help="This session.")
@click.option("--everything", is_flag=True, help="The whole namespace, with its episodes.")
@in_namespace
async def forget(call: Call, **named: Any) -> int:
    """Erase memories from the disk, with their history. Exits with 1 if there was none."""
    erased = await call.memory.forget_memories(**named, **call.where)
    call.show(erased, f"Forgot {erased.forgotten}.", *filter(None, [erased.note]))
    return 0 if erased.forgotten else 1


@command.command()
@click.argument("project", type=TEXT, required=False)
@in_namespace
async def summary(call: Call, project: str | None) -> None:
    """Summarize projects with their decisions and tasks."""
    reply = await call.memory.summarize_records(project=project, **call.where)
    call.show(reply, safe(reply.summary))


def _shown(memory: pb.Memory | pb.SearchResult) -> str:
    day = memory.occurred_at.ToDatetime(UTC).date().isoformat()
    head = "  ".join(filter(None, [memory.id, day, memory.key, memory.status]))
    return safe("\n    ".join([head, *memory.text.splitlines()]))
