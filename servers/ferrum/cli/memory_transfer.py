"""`ferrum memory export` and `import`."""

import os
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import click

from ferrum.api.memory.v1.memory_pb2 import Item
from ferrum.cli import memory_files
from ferrum.cli.memory_options import Call, in_namespace, safe
from ferrum.cli.session import print_json
from ferrum.client import InvalidArgumentError

_PROBLEMS_SHOWN = 20


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True), default="-")
@in_namespace
async def export(call: Call, file: str) -> None:
    """Write all that the namespace holds to FILE or standard output, as JSON Lines."""
    if file == "-" and call.as_json:
        raise InvalidArgumentError("with --json, name the file to export to")
    count = 0
    with replacing(file) as output:
        async for item in _exported(call):
            output.write(memory_files.line_of(item))
            count += 1
    if call.as_json:
        print_json({"exported": count})
    elif file != "-":
        click.echo(f"Exported {count} to {click.format_filename(file)}.")


@click.command("import")
@click.argument("file", type=click.File("rb"))
@in_namespace
async def import_(call: Call, file: IO[bytes]) -> int:
    """Add an export, or the file of the reference MCP memory server.

    What is there already is passed over. Exits with 1 if a line couldn't be read.
    """
    contents = memory_files.parse(file.read(), file.name)
    added = skipped = 0
    hidden = not sys.stderr.isatty()
    with click.progressbar(length=len(contents.items), file=sys.stderr, hidden=hidden) as bar:
        for batch in memory_files.batches(contents.items):
            reply = await call.memory.import_memories(items=batch, **call.where)
            added, skipped = added + reply.added, skipped + reply.skipped
            bar.update(len(batch))
    if call.as_json:
        print_json({"added": added, "skipped": skipped, "problems": contents.problems})
    else:
        for problem in contents.problems[:_PROBLEMS_SHOWN]:
            click.echo(safe(problem), err=True)
        click.echo(f"Added {added}, passed over {skipped}, unreadable {len(contents.problems)}.")
    return 1 if contents.problems else 0


async def _exported(call: Call) -> AsyncIterator[Item]:
    token = None
    while token != "":
        page = await call.memory.export_memories(page_token=token, **call.where)
        token = page.next_page_token
        for item in page.items:
            yield item


@contextmanager
def replacing(name: str) -> Iterator[IO[bytes]]:
    """The file is private, and an export that fails leaves the one before it as it was."""
    if name == "-":
        yield sys.stdout.buffer
        return
    path = Path(os.path.realpath(name))
    if not path.parent.is_dir() or (os.path.exists(name) and not os.path.isfile(name)):
        raise InvalidArgumentError(f"{name} is not a regular file in an existing folder")
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.touch(0o600)
        with draft.open("wb") as output:
            yield output
        draft.replace(path)
