"""A gateway between an agent and its model, which makes a budget a hard cap."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from ferrum.client import CallContext, Ferrum, LimitExceededError
from ferrum.client.context import AGENT
from ferrum.services.agent.executors.protocol import ExecutorError

# In the others, a job's loopback isn't this machine's.
_SHARING_LOOPBACK = ("auto", "bubblewrap", "landlock", "seatbelt", "unconfined")
_LOOPBACK = ("127.0.0.1", "localhost")
_PROXY_OR_CERTIFICATES = re.compile(r"^(https?|all)_proxy|CERT|CA_BUNDLE", re.IGNORECASE)


@dataclass(frozen=True)
class ModelHost:
    """Where an agent sends its calls, for one that logs in with a plain key."""

    format: str
    provider: str
    url: str
    key: str = field(repr=False)

    def if_reachable(self, context: CallContext) -> "ModelHost | None":
        """The gateway uses neither the caller's proxy nor their certificates."""
        needs_either = any(map(_PROXY_OR_CERTIFICATES.search, context.for_agents))
        direct = urlsplit(self.url).hostname in _LOOPBACK or not needs_either
        return self if direct and context.sandbox in _SHARING_LOOPBACK else None


@dataclass
class Door:
    url: str
    key: str = field(repr=False)
    refusal: Exception | None = None
    """Set once a call has been refused."""

    def unproxied(self, variables: Mapping[str, str]) -> dict[str, str]:
        bypassed = variables.get("NO_PROXY") or variables.get("no_proxy")
        hosts = ",".join(filter(None, [bypassed, _LOOPBACK[0]]))
        return {**variables, "NO_PROXY": hosts, "no_proxy": hosts}


@asynccontextmanager
async def open_door(ferrum: Ferrum, host: ModelHost, task: str, agent: str) -> AsyncIterator[Door]:
    gateway = ferrum.using(replace(ferrum.context, scopes=ferrum.context.scopes | {AGENT})).gateway
    opening = gateway.open_door(
        format=host.format,
        provider=host.provider,
        upstream=host.url,
        api_key=host.key,
        task=task,
        agent=agent,
    )

    async def listen() -> None:
        async for said in opening:
            if said.reason == "budget":
                door.refusal = LimitExceededError(said.refusal, reason="budget")
            else:
                door.refusal = ExecutorError(f"the caps can't be kept: {said.refusal}")

    async with aclosing(opening):
        opened = await anext(opening)
        door, listening = Door(opened.url, opened.key), asyncio.create_task(listen())
        try:
            yield door
        finally:
            listening.cancel()
            await asyncio.wait([listening])
