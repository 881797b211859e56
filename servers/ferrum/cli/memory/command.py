"""`ferrum memory`."""

from typing import Any

import click

from ferrum.api.memory.v1 import memories_pb2 as pb
from ferrum.cli.common.formats import when
from ferrum.cli.common.inputs import standard_input
from ferrum.cli.common.options import limit_option, page_options, stacked
from ferrum.cli.common.output import note, say, show
from ferrum.cli.common.paging import pages, say_more
from ferrum.cli.common.parameters import TEXT, TIME
from ferrum.cli.memory.calls import Call, in_namespace
from ferrum.cli.memory.transfer import export, import_

_MAX_MIB = 16

_filter_options = stacked(
    click.option("--tag", "tags", type=TEXT, multiple=True, help="Only with this tag."),
    click.option("--kind", type=TEXT, help="Only of this kind."),
    click.option("--session", "session_id", type=TEXT, metavar="ID", help="Only of this session."),
    click.option("--since", type=TIME, help="Only from then on."),
    click.option("--until", type=TIME, help="Only before then."),
)


@click.group("memory")
def command() -> None:
    """Store, search, forget, export and import memories.

    They are those of the repository that you are in, unless you give --namespace. In the home
    folder they are your personal ones.
    """


command.add_command(export)
command.add_command(import_)


@command.command()
@click.argument("text", type=TEXT)
@click.option("--key", type=TEXT, help="A fact's name. The newest version replaces older ones.")
@click.option("--tag", "tags", type=TEXT, multiple=True, help="A label; repeat for more.")
@click.option("--kind", type=TEXT, help="Such as decision or task.")
@click.option("--session", "session_id", type=TEXT, metavar="ID", help="Its session.")
@click.option("--at", "occurred_at", type=TIME, help="When it happened.")
@in_namespace
async def store(call: Call, text: str, **fields: Any) -> None:
    """Remember TEXT, or standard input for -, and print its id."""
    if text == "-":
        text = standard_input(_MAX_MIB)
    stored = await call.memory.store_memory(text=text, **fields, **call.where)
    call.show(stored, stored.id)
    if stored.superseded == stored.id and not call.as_json:
        click.echo(
            "It is older than its key's current version, so it is only in the history.", err=True
        )


@command.command()
@click.argument("query", type=TEXT, nargs=-1, required=True)
@_filter_options
@limit_option(10, 200)
@in_namespace
async def search(call: Call, query: tuple[str, ...], **filters: Any) -> int:
    """Find memories by meaning and by words. Exits 1 if there is none."""
    found = await call.memory.search_memories(query=" ".join(query), **filters, **call.where)
    call.show(found, *map(_shown, found.results))
    if not call.as_json:
        note(found.note)
        if not found.results:
            say(["Nothing was found."], err=True)
    return 0 if found.results else 1


@command.command("list")
@_filter_options
@page_options(20, 200)
@in_namespace
async def list_(call: Call, **filters: Any) -> None:
    """List memories, the last stored first."""
    page = await call.memory.list_memories(**filters, **call.where)
    show(page, call.as_json, list(map(_shown, page.memories)) or ["There is no memory here."])
    say_more(page)


@command.command("show")
@click.argument("id", type=TEXT, required=False)
@click.option("--key", type=TEXT, help="The current version of this fact.")
@in_namespace
async def show_(call: Call, id: str | None, key: str | None) -> None:
    """Show a memory with its history and links."""
    whole = await call.memory.get_memory(id=id, key=key, **call.where)
    if token := whole.next_page_token:
        async for page in pages(call.memory.get_memory, token, id=whole.memory.id, **call.where):
            whole.history.extend(page.history)
            whole.links.extend(page.links)
    whole.next_page_token = ""
    call.show(
        whole,
        _shown(whole.memory),
        *(f"before: {_shown(version)}" for version in whole.history),
        *(f"link: {link.source} {link.relation} {link.target}" for link in whole.links),
    )


@command.command()
@click.argument("ids", type=TEXT, nargs=-1, metavar="[ID]...")
@click.option("--key", type=TEXT, help="Every version of this fact.")
@click.option("--session", "session_id", type=TEXT, metavar="ID", help="This session.")
@click.option("--all", "everything", is_flag=True, help="The whole namespace, with its episodes.")
@in_namespace
async def forget(call: Call, **named: Any) -> int:
    """Erase memories from the disk, with their history. Exits 1 if there was none."""
    erased = await call.memory.forget_memories(**named, **call.where)
    call.show(erased, f"Forgot {erased.forgotten}.", *filter(None, [erased.note]))
    return 0 if erased.forgotten else 1


@command.command()
@click.argument("project", type=TEXT, required=False)
@in_namespace
async def summary(call: Call, project: str | None) -> None:
    """Summarize projects with their decisions and tasks."""
    reply = await call.memory.summarize_records(project=project, **call.where)
    call.show(reply, reply.summary)


def _shown(memory: pb.Memory | pb.SearchResult) -> str:
    head = "  ".join(filter(None, [memory.id, when(memory.occurred_at), memory.key, memory.status]))
    return "\n    ".join([head, *memory.text.splitlines()])
