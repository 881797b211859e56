"""Agents that are programs of their own, run headless in the sandbox."""

import asyncio
from collections.abc import Callable

from ferrum.client import Ferrum
from ferrum.services.agent.executors.outside.agent import Agent
from ferrum.services.agent.executors.outside.claude import Claude
from ferrum.services.agent.executors.outside.codex import Codex
from ferrum.services.agent.executors.outside.command import Command
from ferrum.services.agent.executors.outside.mini import Mini
from ferrum.services.agent.executors.outside.session import OutsideExecutor

NAMES = ("claude", "codex", "mini")


async def open_executor(
    ferrum: Ferrum, *, name: str, command: str, model: str, profile: str = "", provider: str = ""
) -> OutsideExecutor:
    """Raises PreconditionError if the agent isn't installed, or has no login."""
    agents: dict[str, Callable[[], Agent]] = {
        "command": lambda: Command(command, ferrum.context),
        "claude": lambda: Claude(model, ferrum.context, provider),
        "codex": lambda: Codex(model, ferrum.context, profile, provider),
        "mini": lambda: Mini(f"{provider}/{model}" if provider else model, ferrum.context),
    }
    return OutsideExecutor(await asyncio.to_thread(agents[name]))
