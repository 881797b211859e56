"""What a servicer is, and what the host hands it."""

from ferrum.client import CallContext, Channel, Ferrum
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

    async def end_work(self) -> None:
        """Wind up work that needs other services to end well. Called before any `aclose`."""

    async def aclose(self) -> None:
        """End all work, and release what the service holds."""
