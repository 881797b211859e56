"""`ferrum export`."""

from collections.abc import AsyncIterator
from pathlib import Path
from urllib.parse import quote

import click

from ferrum.cli.kb_view import count
from ferrum.cli.memory_options import TEXT, Where, here
from ferrum.cli.session import Session, complete_folder, with_session
from ferrum.client import Ferrum, InvalidArgumentError

_PAGE = 200


@click.command("export")
@click.argument("ids", metavar="[EPISODE]...", nargs=-1, type=TEXT)
@click.option(
    "--to",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write a file for each into this folder.",
)
@click.option("-n", "--namespace", type=TEXT, default="", help="A shared namespace.")
@click.option("--root", metavar="DIR", shell_complete=complete_folder, help="Another project.")
@with_session
async def command(
    session: Session, ids: tuple[str, ...], folder: Path | None, namespace: str, root: str | None
) -> int:
    """Write episodes as ATIF trajectories, one to a line: those named, or else all.

    Exits 1 if there is none.
    """
    roots, workspace = ([root], "") if root else here()
    where, written = Where(namespace=namespace, workspace=workspace), 0
    async with session.host() as host:
        ferrum = Ferrum(host, session.context_in(roots))
        for id in ids or [id async for id in _all(ferrum, where)]:
            atif = (await ferrum.learning.export_trace(id=id, **where)).atif
            if folder:
                _write(folder / f"{quote(id, safe='')}.json", atif)
            else:
                click.echo(atif)
            written += 1
    if not written:
        click.echo("There are no episodes here.", err=True)
    elif folder:
        click.echo(f"Wrote {count(written, 'file')}.", err=True)
    return int(not written)


async def _all(ferrum: Ferrum, where: Where) -> AsyncIterator[str]:
    token = ""
    while True:
        page = await ferrum.memory.list_episodes(limit=_PAGE, page_token=token, **where)
        for episode in page.episodes:
            yield episode.id
        if not (token := page.next_page_token):
            return


def _write(file: Path, atif: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(atif + "\n", encoding="utf-8")
    except OSError as error:
        raise InvalidArgumentError(f"can't write {file}: {error.strerror}") from error
