"""`ferrum kb`."""

import os
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from typing import TypeVar

import click

from ferrum.api.knowledge.v1 import knowledge_pb2 as pb
from ferrum.api.knowledge.v1.knowledge_client import KnowledgeClient
from ferrum.cli.common.embeddings import finishing_download
from ferrum.cli.common.formats import count
from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option, limit_option
from ferrum.cli.common.output import note, say, show
from ferrum.cli.common.paging import gathered
from ferrum.cli.common.progress import ProgressLine
from ferrum.cli.common.session import Session, with_session
from ferrum.cli.kb import view
from ferrum.client import Ferrum, to_json

State = TypeVar("State", pb.AddSourceResponse, pb.SyncSourcesResponse, pb.AskQuestionResponse)


def _joined(context: click.Context, parameter: click.Parameter, words: tuple[str, ...]) -> str:
    return " ".join(words)


def _path(context: click.Context, parameter: click.Parameter, value: str) -> str:
    if not value:
        raise click.BadParameter("it is empty")
    return os.path.join(os.getcwd(), os.path.expanduser(value))


_path_argument = click.argument("path", type=click.Path(readable=False), callback=_path)
_one_library = click.option(
    "-l", "--library", default="", metavar="NAME", help="Which library.  [default: default]"
)
_any_library = click.option(
    "-l", "--library", default="", metavar="NAME", help="Only this library."
)


@click.group("kb")
def command() -> None:
    """Index your documents, search them, and get cited answers."""


@command.command()
@_path_argument
@_one_library
@json_option
@with_session
@finishing_download
async def add(session: Session, path: str, library: str, as_json: bool) -> int:
    """Index a file or a folder. Exits 1 if a file couldn't be read; the others are indexed."""
    async with _knowledge(session) as knowledge:
        state = await _watch(knowledge.add_source(path=path, library=library))
    return _conclude(state.report, as_json)


@command.command()
@_any_library
@json_option
@with_session
@finishing_download
async def sync(session: Session, library: str, as_json: bool) -> int:
    """Index what is new or changed, and drop what is gone. Exits 1 if a file couldn't be read."""
    async with _knowledge(session) as knowledge:
        state = await _watch(knowledge.sync_sources(library=library))
    return _conclude(state.report, as_json)


@command.command()
@click.argument("query", nargs=-1, required=True, callback=_joined)
@_one_library
@limit_option(5, 100)
@json_option
@with_session
@finishing_download
async def search(session: Session, query: str, library: str, limit: int, as_json: bool) -> int:
    """Show the passages nearest to a query. Exits 1 if there is none."""
    async with _knowledge(session) as knowledge:
        found = await knowledge.search_passages(query=query, library=library, limit=limit)
    if as_json:
        print_json(to_json(found))
    else:
        say(view.passages(found.results) if found.results else ["Nothing was found."])
        note(found.note)
    return int(not found.results)


@command.command()
@click.argument("question", nargs=-1, required=True, callback=_joined)
@_one_library
@click.option(
    "--model", default="", metavar="NAME", help="The model that answers.  [default: FERRUM_MODEL]"
)
@json_option
@with_session
@finishing_download
async def ask(session: Session, question: str, library: str, model: str, as_json: bool) -> int:
    """Answer a question from the library, with citations. Exits 1 if it has no answer."""
    async with _knowledge(session, model) as knowledge:
        state = await _watch(knowledge.ask_question(question=question, library=library))
    if as_json:
        print_json(to_json(state.answer))
    else:
        say(view.answer(state.answer))
        note(state.answer.note)
    return int(not state.answer.answered)


@command.command("list")
@_any_library
@json_option
@with_session
async def list_(session: Session, library: str, as_json: bool) -> None:
    """List the documents, and why any couldn't be read."""
    async with _knowledge(session) as knowledge:
        listed = await gathered(knowledge.list_documents, library=library)
    show(listed, as_json, view.listing(listed))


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
        say([f"Removed {count(removed.removed, 'document')}."])
        note("" if removed.erased else "traces may remain in the database's files")


@asynccontextmanager
async def _knowledge(session: Session, model: str = "") -> AsyncIterator[KnowledgeClient]:
    context = session.operator([])
    async with session.host() as host:
        yield Ferrum(host, replace(context, model=model or context.model)).knowledge


def _conclude(report: pb.Report, as_json: bool) -> int:
    if as_json:
        print_json(to_json(report))
    else:
        say(view.report(report))
        note(report.note)
    return int(report.failed > 0)


async def _watch(states: AsyncGenerator[State, None]) -> State:
    """The last state."""
    with ProgressLine("starting") as progress:
        async with aclosing(states):
            async for state in states:
                progress.follow(state.progress)
    return state
