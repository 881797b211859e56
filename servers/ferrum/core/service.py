"""What a servicer is, and what the host hands it."""

from pathlib import Path

from ferrum.client import CallContext, Channel, Ferrum
from ferrum.core.nodes import Shift
from ferrum.core.settings import Settings


class Service:
    """The base of every servicer.

    For each RPC `ReadFile` it has `async def read_file(self, request, context)`, an async
    generator if the RPC streams. Requests arrive validated. A failure is a `FerrumError`.
    """

    def __init__(self, settings: Settings, channel: Channel) -> None:
        self.settings = settings
        self._channel = channel

    def clients(self, context: CallContext) -> Ferrum:
        """The other services, called on behalf of `context`."""
        return Ferrum(self._channel, context.nested())

    @property
    def busy(self) -> bool:
        """Whether work goes on that no call is waiting for. It keeps the daemon alive."""
        return False

    async def resume(self) -> None:
        """Take up unfinished work. A daemon calls it as it starts, for each of `resumers`."""

    async def join(self, shift: Shift) -> None:
        """Take work from the queues that nodes share, if this server has any."""

    async def prune(self, before: float) -> dict[str, int]:
        """Delete the history that ended before that time. Returns how much went, by kind."""
        return {}

    async def end_work(self) -> None:
        """Wind up work that needs other services to end well. Called before any `aclose`."""

    async def aclose(self) -> None:
        """End all work, and release what the service holds."""


def resumers(settings: Settings) -> Path:
    """A folder with a file for each server that may have left work. The others needn't load."""
    return settings.folder("daemon") / "resume"


def ask_to_resume(settings: Settings, server: str) -> None:
    resumers(settings).mkdir(exist_ok=True)
    (resumers(settings) / server).touch()
