"""`ferrum memory export` and `import`."""

from typing import IO

import click

from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.output import replacing, say
from ferrum.cli.common.paging import pages
from ferrum.cli.common.progress import ProgressLine
from ferrum.cli.memory import files
from ferrum.cli.memory.calls import Call, in_namespace
from ferrum.client import InvalidArgumentError

_PROBLEMS_SHOWN = 20


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True), default="-")
@in_namespace
async def export(call: Call, file: str) -> None:
    """Write all that the namespace holds to FILE or standard output, as JSON Lines."""
    if file == "-" and call.as_json:
        raise InvalidArgumentError("with --json, name the file to export to")
    exported = 0
    with replacing(file) as output:
        async for page in pages(call.memory.export_memories, **call.where):
            output.writelines(map(files.line_of, page.items))
            exported += len(page.items)
    if call.as_json:
        print_json({"exported": exported})
    elif file != "-":
        click.echo(f"Exported {exported} to {click.format_filename(file)}.")


@click.command("import")
@click.argument("file", type=click.File("rb"))
@in_namespace
async def import_(call: Call, file: IO[bytes]) -> int:
    """Add an export, or the file of the reference MCP memory server.

    What is there already is passed over. Exits 1 if a line couldn't be read.
    """
    contents = files.parse(file.read(), getattr(file, "name", "standard input"))
    added = skipped = 0
    with ProgressLine("importing") as progress:
        for batch in files.batches(contents.items):
            reply = await call.memory.import_memories(items=batch, **call.where)
            added, skipped = added + reply.added, skipped + reply.skipped
            progress.update(f"imported {added + skipped:,} of {len(contents.items):,}")
    if call.as_json:
        print_json({"added": added, "skipped": skipped, "problems": contents.problems})
    else:
        say(contents.problems[:_PROBLEMS_SHOWN], err=True)
        click.echo(f"Added {added}, passed over {skipped}, unreadable {len(contents.problems)}.")
    return 1 if contents.problems else 0
