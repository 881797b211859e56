"""Commands in a VM, through the system's ssh and with the user's ssh_config."""

import asyncio
import posixpath
import shlex
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ferrum.client import PreconditionError, UnavailableError
from ferrum.services.machines.drivers.base import Command

_SSH_FAILED = 255
_OPTIONS = (
    "BatchMode=yes",
    "IdentitiesOnly=yes",
    "StrictHostKeyChecking=accept-new",
    "ConnectTimeout=15",
    "ServerAliveInterval=15",
    "ForwardAgent=no",
    "ForwardX11=no",
    "LogLevel=ERROR",
)


@dataclass(frozen=True)
class Ssh:
    folder: Path
    """Holds Ferrum's key, and the key that each machine showed first."""
    user: str
    port: int = 22

    def public_key(self) -> str:
        if not (key := self.folder / "key").exists():
            making = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "ferrum", "-f", str(key)]
            try:
                subprocess.run(making, stdin=subprocess.DEVNULL, capture_output=True)
            except FileNotFoundError:
                raise PreconditionError(
                    "a VM is reached by ssh, and there is no ssh-keygen; install OpenSSH's client"
                ) from None
        return key.with_suffix(".pub").read_text().strip()

    def forget(self, machine_id: str) -> None:
        (self.folder / machine_id).unlink(missing_ok=True)

    async def run(self, machine_id: str, address: str, command: Command) -> int:
        # A cloud gives one address to one machine after another, so keys are kept by id.
        options = [*_OPTIONS, f"HostKeyAlias={machine_id}", f"UserKnownHostsFile={machine_id}"]
        # What ssh itself says goes to this log, which tells its failure from the command's 255.
        with tempfile.NamedTemporaryFile() as log:
            process = await asyncio.create_subprocess_exec(
                *("ssh", "-T", "-E", log.name, "-i", "./key", "-p", str(self.port)),
                *(f"-o{option}" for option in options),
                *("-l", self.user, "--", address, _line(command)),
                cwd=self.folder,
                stdin=command.stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
            try:
                await asyncio.gather(
                    _pour(process.stdout, command.stdout), _pour(process.stderr, command.stderr)
                )
                code = await process.wait()
            finally:
                with suppress(ProcessLookupError):
                    process.kill()
                await process.wait()
            if code == _SSH_FAILED and (said := log.read().decode(errors="replace").strip()):
                raise UnavailableError(f"ssh to {address} failed: {said[-500:]}")
        return code


def _line(command: Command) -> str:
    """A command outlives its ssh, so it carries its own time limit.

    The last `exit` keeps a shell there, to turn a signal into an exit code.
    """
    variables = [f"{name}={value}" for name, value in command.environment.items()]
    limited = ["timeout", "-s", "KILL", str(command.seconds + 1), *command.argv]
    folder = shlex.quote(posixpath.join(".", command.folder))
    return f"cd {folder} || exit 127; {shlex.join(['env', '--', *variables, *limited])}; exit $?"


async def _pour(stream: asyncio.StreamReader | None, sink: Callable[[bytes], None]) -> None:
    while stream and (data := await stream.read(1 << 16)):
        sink(data)
