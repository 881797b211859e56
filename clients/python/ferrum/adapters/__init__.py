"""Ferrum's tools for agent frameworks. A framework is loaded only when its tools are asked for.

with connect_sync(roots=["."]) as ferrum:
    tools = langgraph_tools(ferrum, "coding", "run_command")
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ferrum.adapters.tools import choose
from ferrum.client import Ferrum, SyncFerrum

if TYPE_CHECKING:
    from agents import Tool
    from langchain_core.tools import BaseTool

__all__ = ["langgraph_tools", "openai_agents_tools"]


def langgraph_tools(ferrum: Ferrum | SyncFerrum, *names: str) -> "list[BaseTool]":
    """The named servers' tools and the named tools, or else the everyday ones, for LangGraph.

    Raises:
        ImportError: The extra `langgraph` isn't installed.
        InvalidArgumentError: A name is neither a server nor a tool.
    """
    with _extra("langgraph", provides="langchain_core"):
        from ferrum.adapters.langgraph import adapt

    return [adapt(tool, ferrum) for tool in choose(names)]


def openai_agents_tools(ferrum: Ferrum | SyncFerrum, *names: str) -> "list[Tool]":
    """The named servers' tools and the named tools, or else the everyday ones, for the Agents SDK.

    Raises:
        ImportError: The extra `openai-agents` isn't installed.
        InvalidArgumentError: A name is neither a server nor a tool.
    """
    with _extra("openai-agents", provides="agents"):
        from ferrum.adapters.openai_agents import adapt

    return [adapt(tool, ferrum) for tool in choose(names)]


@contextmanager
def _extra(extra: str, provides: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != provides:
            raise
        raise ModuleNotFoundError(
            f"this needs Ferrum's extra `{extra}`; in a clone, run: pip install '.[{extra}]'",
            name=provides,
        ) from None
