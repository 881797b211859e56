"""A data folder whose queues exist, as they do from its second daemon on.

In a new one DBOS must migrate its database, and notices the new queues only a second later.
"""

import asyncio
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from functools import cache
from pathlib import Path

from ferrum.client import CallContext
from ferrum.core.nodes import NAME_FILE, Shift
from ferrum.core.settings import Settings
from ferrum.host.dispatch import Dispatcher
from ferrum.host.registry import SERVERS
from tests.support import write_files


def with_queues(home):
    home.mkdir(mode=0o700)
    write_files(home, _files())
    return home


@cache
def _files():
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as thread:
        home = Path(folder, "data")
        settings = Settings.load({"HOME": folder, "FERRUM_HOME": str(home)})
        thread.submit(asyncio.run, _open_queues(settings)).result()
        files = [home / NAME_FILE, *home.glob("db/durable.sqlite3*")]
        return {file.relative_to(home): file.read_bytes() for file in files}


async def _open_queues(settings):
    dispatcher = Dispatcher(lambda name: SERVERS[name].servicer()(settings, dispatcher))
    async with aclosing(dispatcher):
        for name in ("team", "relay"):
            await dispatcher.service(name).join(Shift(CallContext()))
