"""From a model's name to what runs it."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from ferrum.client import CallContext
from ferrum.services.inference import hosted, local, names
from ferrum.services.inference.engine import Event, Prompt
from ferrum.services.inference.library import Library
from ferrum.services.inference.queues import Queue
from ferrum.services.inference.stand_in import StandInEngine

HOSTED_AT_ONCE = 16


@dataclass(frozen=True, kw_only=True)
class Target:
    """A model that is about to be asked."""

    model: names.Model
    provider: str
    """With `id`, how the metering server knows it."""
    id: str
    queue: Queue
    generate: Callable[[Prompt], AsyncGenerator[Event, None]]
    count_tokens: Callable[[Prompt], Awaitable[int | None]]
    tier: Callable[[], Awaitable[str]]

    def answered_as(self, id: str) -> str:
        """A host may answer with another model than was asked for."""
        if id and isinstance(self.model, names.HostedModel):
            return str(names.HostedModel(self.model.host, id))
        return str(self.model)


class Tiers:
    def __init__(self, library: Library, models: local.LocalModels) -> None:
        self._library, self._models = library, models
        self._local = Queue("a local model", local.SLOTS)
        self._queues = {
            host: Queue(host, HOSTED_AT_ONCE) for host in (*names.HOSTS, names.STAND_IN)
        }

    def queue(self, host: str) -> Queue:
        return self._queues[host]

    def target(self, name: str, context: CallContext) -> Target:
        model = names.parse(name)
        if isinstance(model, names.HostedModel):
            host = hosted.connect(model, context.providers)
            return Target(
                model=model,
                provider=host.provider,
                id=host.id,
                queue=self.queue(model.host),
                generate=host.generate,
                count_tokens=host.count_tokens,
                tier=partial(_known, host.tier),
            )
        if isinstance(model, names.StandIn):
            engine = StandInEngine()
            return Target(
                model=model,
                provider="local",
                id=str(model),
                queue=self.queue(names.STAND_IN),
                generate=engine.generate,
                count_tokens=engine.count_tokens,
                tier=partial(_known, names.STAND_IN),
            )
        return Target(
            model=model,
            provider="local",
            id=str(model),
            queue=self._local,
            generate=partial(self._models.generate, model),
            count_tokens=partial(self._models.count_tokens, model),
            tier=partial(self._tier, model),
        )

    async def _tier(self, model: names.LocalModel) -> str:
        return (await self._library.plan(model)).tier


async def _known(tier: str) -> str:
    return tier
