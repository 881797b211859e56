"""The resident daemon: one for each data folder, started on first use, gone when idle."""

import asyncio
import logging
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import aclosing, contextmanager, suppress
from pathlib import Path

from packaging.version import InvalidVersion, Version

from ferrum.api.daemon.v1 import daemon_pb2 as pb
from ferrum.client import CallContext, FerrumError, InvalidArgumentError
from ferrum.client.home import DaemonFiles, local_secret
from ferrum.client.version import version
from ferrum.core.collector import spare_the_collector
from ferrum.core.failures import explain
from ferrum.core.logs import start_logging
from ferrum.core.nodes import Shift
from ferrum.core.service import Service, resumers
from ferrum.core.settings import Settings
from ferrum.core.traces import start_tracing
from ferrum.host.data.retention import keep_pruning
from ferrum.host.grpc_door import local_callers, serve_grpc
from ferrum.host.registry import SERVERS
from ferrum.host.resident import Resident

_SECONDS_BETWEEN_TRIES = 5

log = logging.getLogger("ferrum.daemon")


class Daemon(Service):
    """Hosts every server, and is itself the servicer of DaemonService."""

    def __init__(self, settings: Settings) -> None:
        self._host = Resident(settings, {"daemon": self})
        self._files = DaemonFiles(settings.home)
        self._ending = asyncio.Event()
        super().__init__(settings, self._host)

    async def serve(self) -> None:
        """Serve until idle or told to stop. The caller holds the lock."""
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._ending.set)
        services = [server.descriptor() for server in SERVERS.values()]
        services += pb.DESCRIPTOR.services_by_name.values()
        callers = local_callers(local_secret(self.settings.home))
        with _socket_address() as address:
            async with (
                aclosing(self._host),
                serve_grpc(self._host, services, address, callers),
            ):
                draft = self._files.address.with_suffix(".new")
                draft.write_text(address)
                draft.replace(self._files.address)
                async with asyncio.TaskGroup() as group:
                    chores = self._resume(), keep_pruning(self.settings, self._host)
                    tasks = list(map(group.create_task, chores))
                    await self._until_the_end()
                    for task in tasks:
                        task.cancel()
                self._files.address.unlink(missing_ok=True)
                # Work ends while the door is open, so that whoever watches it hears how it ended.
                await self._host.end_work()

    async def get_status(
        self, request: pb.GetStatusRequest, context: CallContext
    ) -> pb.GetStatusResponse:
        return pb.GetStatusResponse(
            version=version(),
            pid=os.getpid(),
            busy=self._host.has_work(1),
            ending=self._ending.is_set(),
        )

    async def retire(self, request: pb.RetireRequest, context: CallContext) -> pb.RetireResponse:
        try:
            newer = Version(request.version) > Version(version())
        except InvalidVersion:
            raise InvalidArgumentError(
                f"{request.version!r} is no version; give one such as 1.2.0", field="version"
            ) from None
        if newer and not self._host.has_work(1):
            self._ending.set()
        return pb.RetireResponse(retiring=self._ending.is_set())

    async def stand_by(
        self, request: pb.StandByRequest, context: CallContext
    ) -> pb.StandByResponse:
        await self._host.join(Shift(context))
        return pb.StandByResponse()

    async def stop(self, request: pb.StopRequest, context: CallContext) -> pb.StopResponse:
        self._ending.set()
        return pb.StopResponse()

    async def _resume(self) -> None:
        """It goes on trying, since the database may be down for now."""
        left = SERVERS.keys() & {file.name for file in resumers(self.settings).glob("*")}
        while True:
            for name in sorted(left):
                try:
                    await self._host.service(name).resume()
                    left.remove(name)
                except Exception as error:
                    log.error("the work of %s can't be taken up yet: %s", name, explain(error))
            if not left:
                return
            await asyncio.sleep(_SECONDS_BETWEEN_TRIES)

    async def _until_the_end(self) -> None:
        last_busy = time.monotonic()
        # Without its address, as when the data folder is deleted, nobody can reach it any more.
        while not self._ending.is_set() and self._files.address.exists():
            now = time.monotonic()
            last_busy = now if self._host.has_work() else max(last_busy, self._host.last_call_ended)
            if now - last_busy > self.settings.daemon_idle_seconds:
                break
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self._ending.wait()
        self._ending.set()


@contextmanager
def _socket_address() -> Iterator[str]:
    """A socket's path may have about 100 bytes, and gRPC makes the socket itself public."""
    folder = tempfile.mkdtemp(prefix="ferrum-", dir="/tmp" if os.access("/tmp", os.W_OK) else None)
    try:
        yield f"unix:{Path(folder, 'daemon.sock')}"
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def main(lock: int) -> int:
    """`lock` is the descriptor of the lock file, which the client has taken for this process.

    A client of an older release that is still running starts a newer daemon so, too.
    """
    os.set_inheritable(lock, False)
    spare_the_collector()
    try:
        settings = Settings.load(os.environ)
        start_logging(settings.log_level)
        start_tracing(settings, os.environ)
        asyncio.run(Daemon(settings).serve())
    except FerrumError as error:
        print(error, file=sys.stderr)
        return 1
    finally:
        os.close(lock)
    return 0


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
