"""Finding a data folder's daemon, and starting it when there is none."""

import asyncio
import subprocess
import sys
import threading
import time
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from ferrum.client.client import Ferrum
from ferrum.client.context import (
    AGENT_SETTING,
    OPERATOR,
    PROVIDER_VARIABLES,
    ROUTING_VARIABLES,
    CallContext,
)
from ferrum.client.errors import PreconditionError, UnavailableError
from ferrum.client.grpc_channel import ConnectionLostError, GrpcChannel
from ferrum.client.home import DaemonFiles, local_secret, private_folder
from ferrum.client.remote import PLACEMENT_VARIABLE
from ferrum.client.version import version

_START_SECONDS = 40
_POLL_SECONDS = 0.03
# Less than the shortest idle time allowed, so a daemon that answered this recently is still there.
_TRUST_SECONDS = 1


class DaemonChannel:
    """Calls the daemon of the data folder `home`."""

    def __init__(self, home: Path, environ: Mapping[str, str]) -> None:
        self._home = home
        self._files = DaemonFiles(home)
        self._environ = environ
        self._channel: GrpcChannel | None = None
        self._trusted_until = 0.0
        self._connecting = asyncio.Lock()

    async def unary(
        self, method: MethodDescriptor, request: Message, context: CallContext
    ) -> Message:
        channel = await self._connect()
        with self._noticing_loss():
            return await channel.unary(method, request, context)

    async def stream(
        self, method: MethodDescriptor, request: Message, context: CallContext
    ) -> AsyncGenerator[Message, None]:
        channel = await self._connect()
        with self._noticing_loss():
            async with aclosing(channel.stream(method, request, context)) as responses:
                async for response in responses:
                    yield response

    async def aclose(self) -> None:
        channel, self._channel = self._channel, None
        if channel:
            await channel.aclose()

    async def running(self) -> Ferrum | None:
        """A client of the daemon if one is running and not about to end. Starts none."""
        try:
            if self._channel is None:
                self._channel = GrpcChannel(
                    self._files.address.read_text(), local_secret(self._home)
                )
            ferrum = Ferrum(self._channel, CallContext())
            async with asyncio.timeout(_START_SECONDS):
                if not (await ferrum.daemon.get_status()).ending:
                    return ferrum
        except (FileNotFoundError, ConnectionLostError):
            pass
        except TimeoutError:
            raise UnavailableError(f"the daemon doesn't answer; see {self._files.log}") from None
        await self.aclose()
        return None

    async def stop(self) -> bool:
        """End the daemon and wait until it has gone. False if none was running or starting."""
        if (ferrum := await self._settled()) is None:
            return False
        await ferrum.using(replace(ferrum.context, scopes=frozenset({OPERATOR}))).daemon.stop()
        await self.aclose()
        await self._settled()
        return True

    def was_killed(self) -> bool:
        """One that ends in order takes its address away."""
        return self._files.address.exists() and not self._locked()

    async def _connect(self) -> GrpcChannel:
        async with self._connecting:
            if self._channel is None or time.monotonic() > self._trusted_until:
                if not await self._staying():
                    await self._start()
                self._trusted_until = time.monotonic() + _TRUST_SECONDS
            assert self._channel
            return self._channel

    async def _staying(self) -> bool:
        """Whether a daemon runs that this version can't or needn't replace."""
        try:
            ferrum = await self.running()
            return (
                ferrum is not None and not (await ferrum.daemon.retire(version=version())).retiring
            )
        except ConnectionLostError:
            return False

    async def _start(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        process = None
        while not await self.running():
            if process and process.returncode:
                if process.returncode < 0:  # the log's last line is then an earlier daemon's
                    raise UnavailableError(
                        f"the daemon didn't start: signal {-process.returncode} killed it"
                    )
                last_words = self._files.log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise UnavailableError(f"the daemon didn't start: {last_words}")
            if time.monotonic() > deadline:
                raise UnavailableError(f"the daemon didn't start in time; see {self._files.log}")
            if (process is None or process.returncode == 0) and (lock := self._take_lock()):
                with lock:
                    process = self._spawn(lock.fileno())
            await asyncio.sleep(_POLL_SECONDS)

    def _spawn(self, lock: int) -> subprocess.Popen[bytes]:
        """It inherits the lock, so while it loads nobody starts a rival, or takes it for absent."""
        # These come with each call. The daemon is shared, so one caller's must not be its default.
        per_call = {*PROVIDER_VARIABLES, *ROUTING_VARIABLES, "FERRUM_MODEL", "FERRUM_TOKEN"}
        per_call.update(filter(PLACEMENT_VARIABLE.fullmatch, self._environ))
        per_call.update(filter(AGENT_SETTING.fullmatch, self._environ))
        environ = {k: v for k, v in self._environ.items() if k not in per_call}
        self._files.rotate_log()
        with self._files.log.open("ab") as output:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "ferrum.host.daemon", str(lock)],
                env=environ | {"FERRUM_HOME": str(self._home)},
                cwd=self._home,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[lock],
                start_new_session=True,
            )
        threading.Thread(target=process.wait, name="daemon-reaper", daemon=True).start()
        return process

    def _take_lock(self) -> BinaryIO | None:
        """It is held until every process has closed the file. None if another has it."""
        if sys.platform == "win32":
            raise PreconditionError("Ferrum's daemon doesn't run on Windows; use WSL2")
        import fcntl

        private_folder(self._home, self._files.folder.name)
        lock = self._files.lock.open("ab")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            return None
        return lock

    def _locked(self) -> bool:
        if not self._files.lock.exists():
            return False
        if lock := self._take_lock():
            lock.close()
        return lock is None

    async def _settled(self) -> Ferrum | None:
        """As `running`, once no daemon is starting or ending."""
        deadline = time.monotonic() + _START_SECONDS
        while not (ferrum := await self.running()) and self._locked():
            if time.monotonic() > deadline:
                raise UnavailableError(f"the daemon hasn't ended yet; see {self._files.log}")
            await asyncio.sleep(_POLL_SECONDS)
        return ferrum

    @contextmanager
    def _noticing_loss(self) -> Iterator[None]:
        try:
            yield
        except ConnectionLostError:
            self._trusted_until = 0
            raise UnavailableError(
                f"the daemon ended during the call; its log is {self._files.log}"
            ) from None
