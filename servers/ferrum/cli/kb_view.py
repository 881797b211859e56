"""The library on the terminal."""

import shutil
import sys
import textwrap
import time
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing
from typing import TypeVar

import click

from ferrum.api.common.v1.progress_pb2 import Progress
from ferrum.api.knowledge.v1 import knowledge_pb2 as pb
from ferrum.cli.job_view import say

State = TypeVar("State", pb.AddSourceResponse, pb.SyncSourcesResponse, pb.AskQuestionResponse)

_LOG_SECONDS = 5
_CLEAR_LINE = "\r\x1b[K"


async def watch(states: AsyncGenerator[State, None]) -> State:
    """The last state. Progress goes to standard error: one line on a terminal, else a log."""
    live, logged_at = sys.stderr.isatty(), time.monotonic()
    try:
        async with aclosing(states):
            async for state in states:
                line = _progress(state.progress)
                if live:
                    width = shutil.get_terminal_size().columns - 1
                    click.echo(_CLEAR_LINE + line[:width], err=True, nl=False)
                elif line and time.monotonic() - logged_at >= _LOG_SECONDS:
                    click.echo(line, err=True)
                    logged_at = time.monotonic()
    finally:
        if live:
            click.echo(_CLEAR_LINE, err=True, nl=False)
    return state


def report(done: pb.Report) -> Iterator[str]:
    yield from (f"{problem.path}: {problem.cause}" for problem in done.problems)
    if more := done.failed - len(done.problems):
        yield f"... and {more} more; see `ferrum kb list`"
    outcomes = ("added", "updated", "unchanged", "removed", "skipped", "failed")
    counts = [f"{number} {name}" for name in outcomes if (number := getattr(done, name))]
    yield f"Files: {', '.join(counts) or 'none'}."


def passages(results: Iterable[pb.Passage]) -> Iterator[str]:
    for passage in results:
        yield _cited(passage)
        yield textwrap.indent(passage.text, "    ") + "\n"


def answer(given: pb.Answer) -> Iterator[str]:
    yield given.text + ("\n" if given.citations else "")
    for number, passage in enumerate(given.citations, start=1):
        yield f"[{number}] {_cited(passage)}"
    if given.unsupported:
        yield "\nLeft out, since no passage bears it out:"
        yield from (f"    {sentence}" for sentence in given.unsupported)


def listing(listed: pb.ListDocumentsResponse) -> Iterator[str]:
    libraries = {one.library for one in listed.folders} | {one.library for one in listed.documents}
    if not libraries:
        yield "There are no documents; add some with `ferrum kb add PATH`."
    for library in sorted(libraries):
        documents = [document for document in listed.documents if document.library == library]
        yield f"{library}: {count(len(documents), 'document')}"
        yield from (f"  {one.path}  (folder)" for one in listed.folders if one.library == library)
        for one in sorted(documents, key=lambda document: document.path):
            yield f"  {one.path}  ({one.problem or count(one.passages, 'passage')})"


def note(text: str) -> None:
    if text:
        say([f"Note: {text}"], err=True)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _cited(passage: pb.Passage) -> str:
    return f"{passage.source}  {passage.heading}".rstrip()


def _progress(progress: Progress) -> str:
    message = "".join(filter(str.isprintable, progress.message))
    return f"{progress.done:.0f}/{progress.total:.0f} {message}" if progress.total else message
