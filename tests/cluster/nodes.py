"""Servers and workers as a team would start them, each a process that can be killed."""

import asyncio
import os
import signal
import subprocess
from collections import Counter
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing, suppress
from pathlib import Path

from ferrum.api.access.v1.access_pb2 import Grant
from ferrum.client import CallContext, Ferrum, UnavailableError
from ferrum.client.context import OPERATOR, USE
from ferrum.client.daemon import DaemonChannel
from ferrum.client.grpc_channel import RemoteChannel
from ferrum.client.remote import Remote
from ferrum.core.database import Database
from ferrum.core.nodes import node_name
from ferrum.core.settings import Settings
from ferrum.engines.durable.roster import MIGRATIONS, Roster
from ferrum.host.dispatch import Dispatcher
from ferrum.host.registry import SERVERS
from tests.postgres import free_port
from tests.support import FERRUM, eventually

_OPERATOR = CallContext(scopes=frozenset({USE, OPERATOR}))


class Process:
    def __init__(self, log, environ, *words):
        self.log, self.environ, self._words = log, environ, list(map(str, words))
        self.settings = Settings.load(environ)
        self.node = node_name(self.settings)
        self.start()

    def start(self):
        with self.log.open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self._popen = subprocess.Popen(
                [FERRUM, *self._words], env=self.environ, cwd="/", **streams
            )
        self.pid = self._popen.pid

    def kill(self):
        self._popen.kill()
        self._popen.wait()

    async def kill_daemon(self):
        """False if none was running."""
        async with aclosing(DaemonChannel(self.settings.home, self.environ)) as channel:
            with suppress(UnavailableError, ProcessLookupError):
                if ferrum := await channel.running():
                    os.kill((await ferrum.daemon.get_status()).pid, signal.SIGKILL)
                    return True
        return False


class Cluster:
    """On PostgreSQL each process has a data folder of its own. On SQLite they share one."""

    def __init__(self, folder, environ, stack):
        self._folder, self._stack = Path(folder), stack
        self.environ = environ | {"FERRUM_FETCH_ALLOW": "127.0.0.1", "FERRUM_SILENCE_SECONDS": "5"}
        self.settings = Settings.load(self.environ)
        self.token = ""
        self.processes = []

    def serve(self, name, root, **variables):
        address = f"127.0.0.1:{free_port()}"
        server = self._start(name, variables, "serve", "--grpc", address, "--root", root)
        channel = RemoteChannel(Remote(address, self.token))
        self._stack.push_async_callback(channel.aclose)
        server.ferrum, server.root = Ferrum(channel, _OPERATOR), root
        return server

    def work(self, name, *options, **variables):
        return self._start(name, variables, "worker", *options)

    async def until_on_duty(self, *roles):
        await self._until_listed(roles)
        if len(roles) > 1:
            await self._until_all_have_heard()

    async def _until_listed(self, roles):
        async def have_come():
            return sorted(member.role for member in await roster.living()) == sorted(roles)

        async with aclosing(Roster(self.settings)) as roster:
            await eventually(have_come, 120)

    @asynccontextmanager
    async def steadily_on_duty(self, *roles):
        """Meanwhile nobody is taken for dead for being slow, since each sees the others' locks."""
        await self._until_listed(roles)
        folders = {process.settings.folder("members") for process in self.processes}
        locks = [lock for folder in folders for lock in folder.iterdir()]
        lent = {there / lock.name: lock for lock in locks for there in folders - {lock.parent}}
        for link, lock in lent.items():
            link.hardlink_to(lock)
        await self.until_on_duty(*roles)
        yield
        for link in lent:
            link.unlink(missing_ok=True)

    async def _until_all_have_heard(self):
        """A process reads the roster with each heartbeat, and has taken that in by the next."""

        def read(transaction):
            members = transaction.sql.execute(transaction.tables["members"].select())
            return {(member.id, member.heard_at) for member in members}

        async def have_beaten():
            seen.update(await roster.read(read))
            beats = Counter(id for id, _ in seen)
            return all(beats[id] > 2 for id in on_duty)

        with closing(Database(self.settings, "roster", MIGRATIONS)) as roster:
            seen = await roster.read(read)
            on_duty = [id for id, _ in seen]
            await eventually(have_beaten, 120)

    def _start(self, name, variables, *words):
        own = {"FERRUM_HOME": str(self._folder / name)} if self.settings.database_url else {}
        process = Process(self._folder / f"{name}.log", self.environ | own | variables, *words)
        self.processes.append(process)
        return process


@asynccontextmanager
async def cluster_in(folder, environ):
    async with AsyncExitStack() as stack:
        cluster = Cluster(folder, environ, stack)
        cluster.token = await _operators_token(cluster.settings)
        try:
            yield cluster
        finally:
            for process in cluster.processes:
                process.kill()
            for process in cluster.processes:
                await _end_daemon(process)


async def _operators_token(settings):
    dispatcher = Dispatcher(lambda name: SERVERS[name].servicer()(settings, dispatcher))
    async with aclosing(dispatcher):
        access = Ferrum(dispatcher, _OPERATOR).access
        return (await access.create_token(name="team", grant=Grant(operator=True))).secret


async def _end_daemon(process):
    """One that a killed server has only just spawned answers a moment later."""
    channel = DaemonChannel(process.settings.home, process.environ)
    while not await process.kill_daemon() and channel._locked():
        await asyncio.sleep(0.1)
