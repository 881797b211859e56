"""The move from SQLite to PostgreSQL."""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import replace

from ferrum.client import InvalidArgumentError, PreconditionError
from ferrum.client.daemon import DaemonChannel
from ferrum.core.settings import Settings
from ferrum.engines.durable.roster import WORKER, Roster
from ferrum.host.data.copying import OccupiedError, copy, share_snapshots
from ferrum.host.data.stores import existing


async def to_postgres(target: Settings, environ: Mapping[str, str]) -> dict[str, int]:
    """Returns the rows of each store."""
    if not target.database_url:
        raise InvalidArgumentError("name the database, as postgresql://user@host/database")
    source = replace(target, database_url="")
    await asyncio.to_thread(existing, target)  # a wrong address must stop nothing
    if not (names := await asyncio.to_thread(existing, source)):
        raise PreconditionError(f"{source.home} has no data in SQLite")
    await require_rest(source, environ)
    try:
        rows = await asyncio.to_thread(copy, source, target, names)
    except OccupiedError as error:
        raise PreconditionError(f"{error}; name an empty database") from None
    if "runner" in names:
        await asyncio.to_thread(share_snapshots, target)
    return rows


async def require_rest(settings: Settings, environ: Mapping[str, str]) -> None:
    """An idle daemon is stopped. One that is busy, or a worker, would write to the old data."""
    async with aclosing(DaemonChannel(settings.home, environ)) as channel:
        if (ferrum := await channel.running()) and (await ferrum.daemon.get_status()).busy:
            raise PreconditionError("the daemon is at work; wait, or run `ferrum daemon stop`")
        await channel.stop()
    if not await asyncio.to_thread(existing, settings, ["roster"]):
        return
    async with aclosing(Roster(settings)) as roster:
        for member in await roster.living():
            if member.role == WORKER or member.node != roster.node:
                raise PreconditionError(
                    f"a {member.role} runs on {member.node}, as process {member.pid}; stop it first"
                )
