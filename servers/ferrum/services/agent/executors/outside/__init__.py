"""Agents that are programs of their own, run headless in the sandbox."""

import asyncio

from ferrum.client import Ferrum, PreconditionError
from ferrum.services.agent.executors.outside.command import Command
from ferrum.services.agent.executors.outside.session import OutsideExecutor
from ferrum.services.agent.executors.protocol import Executor

NAMES = ("claude", "codex", "mini")


async def open_executor(ferrum: Ferrum, *, name: str, command: str, model: str) -> Executor:
    """Raises PreconditionError if the agent isn't installed."""
    if name != "command":
        raise PreconditionError(f"{name} can't be driven yet; use --agent-command")
    return OutsideExecutor(await asyncio.to_thread(Command, command, ferrum.context))
