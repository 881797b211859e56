"""What a driver is."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Protocol, TypeVar

from ferrum.client import CallContext, PreconditionError
from ferrum.services.machines.machine import Machine, State

T = TypeVar("T")


class StoppedError(PreconditionError):
    """The machine stopped under a command."""


@dataclass(frozen=True)
class Sighting:
    """What really runs."""

    state: State | None
    """None while it is between two states."""
    fault: str = ""
    isolation: str = ""
    gaps: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Command:
    argv: Sequence[str]
    stdin: IO[bytes]
    stdout: Callable[[bytes], None]
    stderr: Callable[[bytes], None]
    seconds: int
    """After which the caller cancels it."""
    folder: str = ""
    environment: Mapping[str, str] = field(default_factory=dict)


class Driver(Protocol):
    """A method returns once its work is done, fails with a `FerrumError`, and can be cancelled."""

    @property
    def actions(self) -> Collection[str]:
        """Those that it supports."""
        ...

    @property
    def busy(self) -> bool:
        """Whether machines would stop if this process ended."""
        ...

    async def complete(self, machine: Machine) -> Machine:
        """With defaults for its size and image. Raises InvalidArgumentError for wrong ones."""
        ...

    async def prepare(self, action: str, machine: Machine) -> None:
        """Raises what can be known beforehand, while the machine is still unharmed."""

    async def act(self, action: str, machine: Machine, context: CallContext) -> None:
        """For `resize`, the machine has the new size. `delete` works on whatever is left of one."""

    async def observe(self, machine: Machine) -> Sighting: ...

    async def admit(self, machine: Machine, argv: Sequence[str], seconds: int) -> int:
        """For how many of the seconds a caller's command may run."""
        ...

    async def run(self, machine: Machine, command: Command) -> int:
        """The exit code, as a shell would give it."""
        ...

    async def snapshot(self, machine: Machine, snapshot_id: str) -> str:
        """The image that was made."""
        ...

    async def delete_image(self, image: str) -> None: ...

    async def aclose(self) -> None: ...


async def in_thread(work: Callable[[], T]) -> T:
    """If this is cancelled the work still ends first, so that a clean-up finds all that it made."""
    running = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(running)
    finally:
        await asyncio.gather(running, return_exceptions=True)
