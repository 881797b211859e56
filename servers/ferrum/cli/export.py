"""`ferrum export`."""

import json
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import click

from ferrum.cli.common.formats import count
from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option, namespace_option, root_option
from ferrum.cli.common.output import say, write_file
from ferrum.cli.common.paging import pages
from ferrum.cli.common.parameters import TEXT
from ferrum.cli.common.places import Where, here
from ferrum.cli.common.session import Session, with_session
from ferrum.client import Ferrum, InvalidArgumentError

_PAGE = 200


@click.command("export")
@click.argument("ids", metavar="[ID]...", nargs=-1, type=TEXT)
@click.option(
    "-o",
    "--output",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write a file for each into this folder.",
)
@namespace_option
@root_option
@json_option
@with_session
async def command(
    session: Session,
    ids: Sequence[str],
    folder: Path | None,
    namespace: str,
    root: str | None,
    as_json: bool,
) -> int:
    """Write episodes as ATIF trajectories, one to a line: those named, or else all.

    Exits 1 if there is none.
    """
    roots, workspace = ([root], "") if root else here()
    where = Where(namespace=namespace, workspace=workspace)
    files, trajectories = [], []
    async with session.host() as host:
        ferrum = Ferrum(host, session.context_in(roots))
        if not ids:
            listed = pages(ferrum.memory.list_episodes, limit=_PAGE, **where)
            ids = [episode.id async for page in listed for episode in page.episodes]
        for id in ids:
            atif = (await ferrum.learning.export_trace(id=id, **where)).atif
            if folder:
                files.append(_write(folder, id, atif))
            elif as_json:
                trajectories.append(json.loads(atif))
            else:
                click.echo(atif)
    if as_json:
        print_json({"files": files} if folder else {"trajectories": trajectories})
    elif not ids:
        say(["There are no episodes here."], err=True)
    elif folder:
        say([f"Wrote {count(len(files), 'file')}."], err=True)
    return int(not ids)


def _write(folder: Path, id: str, atif: str) -> str:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidArgumentError(f"can't make {folder}: {error.strerror}") from error
    file = folder / f"{quote(id, safe='')}.json"
    write_file(file, atif + "\n")
    return str(file)
