"""Agents that are programs of their own, run headless in the sandbox."""

import asyncio
from collections.abc import Callable

from ferrum.client import CallContext, Ferrum
from ferrum.services.agent.executors.outside.agent import Agent
from ferrum.services.agent.executors.outside.claude import Claude
from ferrum.services.agent.executors.outside.codex import Codex
from ferrum.services.agent.executors.outside.command import Command
from ferrum.services.agent.executors.outside.mini import Mini
from ferrum.services.agent.executors.outside.session import OutsideExecutor
from ferrum.services.agent.executors.protocol import Executor

_KNOWN: dict[str, Callable[[str, CallContext], Agent]] = {
    "claude": Claude,
    "codex": Codex,
    "mini": Mini,
}
NAMES = tuple(_KNOWN)


async def open_executor(ferrum: Ferrum, *, name: str, command: str, model: str) -> Executor:
    """Raises PreconditionError if the agent isn't installed, or has no login."""
    if name == "command":
        return OutsideExecutor(await asyncio.to_thread(Command, command, ferrum.context))
    return OutsideExecutor(await asyncio.to_thread(_KNOWN[name], model, ferrum.context))
