"""`ferrum kb`."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

import click

from ferrum.api.knowledge.v1 import knowledge_pb2 as pb
from ferrum.api.knowledge.v1.knowledge_client import KnowledgeClient
from ferrum.cli import kb_view
from ferrum.cli.job_view import say
from ferrum.cli.session import Session, json_option, print_json, with_session
from ferrum.client import Ferrum, to_json

_PAGE = 1000


def _text(context: click.Context, parameter: click.Parameter, value: str | tuple[str, ...]) -> str:
    text = value if isinstance(value, str) else " ".join(value)
    try:
        text.encode()
    except UnicodeError:
        raise click.BadParameter("it must be text in UTF-8") from None
    return text


def _path(context: click.Context, parameter: click.Parameter, value: str) -> str:
    if not value:
        raise click.BadParameter("it is empty")
    return _text(context, parameter, os.path.join(os.getcwd(), os.path.expanduser(value)))


_path_argument = click.argument("path", type=click.Path(readable=False), callback=_path)
_one_library, _any_library = (
    click.option("--library", "-l", default="", metavar="NAME", callback=_text, help=default)
    for default in ("[default: default]", "[default: every library]")
)


@click.group("kb")
def command() -> None:
    """Index your documents, search them, and get cited answers."""


@command.command()
@_path_argument
@_one_library
@json_option
@with_session
async def add(session: Session, path: str, library: str, as_json: bool) -> int:
    """Index a file or a folder. Exits 1 if a file couldn't be read; the others are indexed."""
    async with _knowledge(session) as knowledge:
        state = await kb_view.watch(knowledge.add_source(path=path, library=library))
    return _conclude(state.report, as_json)


@command.command()
@_any_library
@json_option
@with_session
async def sync(session: Session, library: str, as_json: bool) -> int:
    """Index what is new or changed, and drop what is gone. Exits 1 if a file couldn't be read."""
    async with _knowledge(session) as knowledge:
        state = await kb_view.watch(knowledge.sync_sources(library=library))
    return _conclude(state.report, as_json)


@command.command()
@click.argument("query", nargs=-1, required=True, callback=_text)
@_one_library
@click.option("--limit", type=click.IntRange(1, 100), default=5, show_default=True)
@json_option
@with_session
async def search(session: Session, query: str, library: str, limit: int, as_json: bool) -> int:
    """Show the passages nearest to a query. Exits 1 if there is none."""
    async with _knowledge(session) as knowledge:
        found = await knowledge.search_passages(query=query, library=library, limit=limit)
    if as_json:
        print_json(to_json(found))
    else:
        say(kb_view.passages(found.results) if found.results else ["Nothing was found."])
        kb_view.note(found.note)
    return int(not found.results)


@command.command()
@click.argument("question", nargs=-1, required=True, callback=_text)
@_one_library
@click.option("--model", default="", metavar="NAME", callback=_text, help="[default: FERRUM_MODEL]")
@json_option
@with_session
async def ask(session: Session, question: str, library: str, model: str, as_json: bool) -> int:
    """Answer a question from the library, with citations. Exits 1 if it has no answer."""
    async with _knowledge(session, model) as knowledge:
        state = await kb_view.watch(knowledge.ask_question(question=question, library=library))
    if as_json:
        print_json(to_json(state.answer))
    else:
        say(kb_view.answer(state.answer))
        kb_view.note(state.answer.note)
    return int(not state.answer.answered)


@command.command("list")
@_any_library
@json_option
@with_session
async def list_(session: Session, library: str, as_json: bool) -> None:
    """List the documents, and why any couldn't be read."""
    async with _knowledge(session) as knowledge:
        listed = await knowledge.list_documents(library=library, limit=_PAGE)
        while token := listed.next_page_token:
            page = await knowledge.list_documents(library=library, limit=_PAGE, page_token=token)
            listed.documents.extend(page.documents)
            listed.next_page_token = page.next_page_token
    if as_json:
        print_json(to_json(listed))
    else:
        say(kb_view.listing(listed))


@command.command()
@_path_argument
@_one_library
@json_option
@with_session
async def remove(session: Session, path: str, library: str, as_json: bool) -> None:
    """Take a file or a folder out of the library and erase its text. The files stay."""
    async with _knowledge(session) as knowledge:
        removed = await knowledge.remove_source(path=path, library=library)
    if as_json:
        print_json(to_json(removed))
    else:
        say([f"Removed {kb_view.count(removed.removed, 'document')}."])
        kb_view.note("" if removed.erased else "traces may remain in the database's files")


@asynccontextmanager
async def _knowledge(session: Session, model: str = "") -> AsyncIterator[KnowledgeClient]:
    context = session.operator([])
    async with session.host() as host:
        yield Ferrum(host, replace(context, model=model or context.model)).knowledge


def _conclude(report: pb.Report, as_json: bool) -> int:
    if as_json:
        print_json(to_json(report))
    else:
        say(kb_view.report(report))
        kb_view.note(report.note)
    return int(report.failed > 0)
