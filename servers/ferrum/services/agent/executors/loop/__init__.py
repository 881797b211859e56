"""The built-in agent for strong models, which choose their own tools."""

from ferrum.services.agent.executors.loop.executor import LoopExecutor

__all__ = ["LoopExecutor"]
