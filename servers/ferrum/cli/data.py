"""`ferrum data`."""

import asyncio
import os
from contextlib import ExitStack, aclosing
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path

import click

from ferrum.cli.common.options import json_option
from ferrum.cli.common.output import show
from ferrum.cli.common.progress import ProgressLine
from ferrum.cli.common.session import Session, with_session
from ferrum.host.data import backups, checking, moving, retention
from ferrum.host.resident import Resident

_BACKUP = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.group("data")
def command() -> None:
    """Back up, restore, move, check and prune what Ferrum stores."""


@command.command()
@click.argument("name", metavar="[FILE]", type=click.Path(), default=".")
@json_option
@with_session
async def backup(session: Session, name: str, as_json: bool) -> None:
    """Write all data, as it is at one moment, to FILE. Everything can go on running.

    If FILE is a folder, the backup goes in it, named for the time. It holds memories, transcripts
    and sealed keys, so keep it as private as the data folder.
    """
    file = Path(name)
    if name.endswith(("/", os.sep)) or await asyncio.to_thread(file.is_dir):
        file /= f"ferrum-{datetime.now(UTC):%Y%m%d-%H%M%S}.zip"
    with ProgressLine("backing up"):
        rows = await asyncio.to_thread(backups.back_up, session.settings, file)
    show({"file": str(file), "rows": rows}, as_json, [f"Backed up {_counted(rows)} to {file}."])


@command.command()
@click.argument("file", type=_BACKUP)
@click.option("--only", multiple=True, metavar="STORE", help="Such as memory; repeat for more.")
@click.option("--replace", "set_aside", is_flag=True, help="Set aside the data that is there.")
@json_option
@with_session
async def restore(
    session: Session, file: Path, only: tuple[str, ...], set_aside: bool, as_json: bool
) -> None:
    """Put a backup into the data folder, and the database if one is set.

    It overwrites nothing. To mend one damaged store: --only STORE --replace.
    """
    if not only:
        await moving.require_rest(session.settings, session.environ)
    names = [name.lower() for name in only]
    with ProgressLine("restoring"):
        rows, moved = await asyncio.to_thread(
            backups.restore, session.settings, file, names, set_aside=set_aside
        )
    show(
        {"rows": rows, "set_aside": moved},
        as_json,
        [f"Restored {_counted(rows)}.", *(f"Set aside: {place}" for place in moved)],
    )


@command.command()
@click.argument("url", required=False)
@json_option
@with_session
async def migrate(session: Session, url: str | None, as_json: bool) -> None:
    """Copy the data folder's SQLite data to an empty PostgreSQL database.

    URL defaults to FERRUM_DATABASE_URL. The SQLite files stay as they are.
    """
    target = replace(session.settings, database_url=url or session.settings.database_url)
    with ProgressLine("copying to PostgreSQL"):
        rows = await moving.to_postgres(target, session.environ)
    then = (
        "Set FERRUM_DATABASE_URL and restart the servers. An MCP client's entry gets it "
        "when you run `ferrum connect` again."
    )
    show({"rows": rows}, as_json, [f"Copied {_counted(rows)}.", then])


@command.command()
@click.argument("backup", type=_BACKUP, required=False)
@json_option
@with_session
async def check(session: Session, backup: Path | None, as_json: bool) -> int:
    """Read all that is stored, or all of a BACKUP. Exits 1 if anything is damaged."""
    with ProgressLine("reading every store"), ExitStack() as stack:
        settings = session.settings
        try:
            if backup:
                settings = stack.enter_context(backups.unpacked(settings, backup))
            stores = await asyncio.to_thread(list, checking.check(settings))
        except backups.DamagedError as error:
            stores = [checking.Checked("backup", problem=str(error))]
    sound = not any(store.problem for store in stores)
    lines = list(map(_condition, stores)) or ["Nothing is stored yet."]
    if not sound and not backup:
        lines.append("To mend a store: ferrum data restore BACKUP --only STORE --replace")
    show({"sound": sound, "stores": list(map(asdict, stores))}, as_json, lines)
    return 0 if sound else 1


@command.command()
@click.option(
    "--days",
    type=click.IntRange(0),
    metavar="N",
    help="Keep this much.  [default: FERRUM_KEEP_DAYS, 90]",
)
@json_option
@with_session
async def prune(session: Session, days: int | None, as_json: bool) -> None:
    """Delete old workflows, transcripts and logs, as the daemon and workers do each day.

    Memories, lessons, the ledger and unfinished workflows are never pruned, nor are files that
    have changed in the last hour.
    """
    settings = session.settings
    async with aclosing(Resident(settings)) as host:
        with ProgressLine("pruning"):
            gone = await retention.prune(
                settings, host, settings.keep_days if days is None else days
            )
    lines = [f"Deleted {kind}: {number:,}" for kind, number in gone.items() if number]
    show({"deleted": gone}, as_json, lines or ["Nothing is that old."])


def _condition(store: checking.Checked) -> str:
    line = f"{store.name}: {store.problem or 'sound'}"
    return f"{line}, {store.rows:,} rows" if store.rows else line


def _counted(rows: dict[str, int]) -> str:
    return f"{sum(rows.values()):,} rows of {', '.join(rows)}"
