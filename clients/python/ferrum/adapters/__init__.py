"""Ferrum's parts for other frameworks. A framework is loaded only when its part is asked for.

with connect_sync(roots=["."]) as ferrum:
    tools = langgraph_tools(ferrum, "coding", "run_command")
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ferrum.adapters.sink import Sink
from ferrum.adapters.tools import choose
from ferrum.adapters.turboquant.codec import TurboQuant
from ferrum.client import Ferrum, SyncFerrum

if TYPE_CHECKING:
    from agents import Tool
    from agents.tracing import TracingProcessor
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.tools import BaseTool
    from transformers import Cache, PreTrainedConfig

__all__ = [
    "TurboQuant",
    "langgraph_capture",
    "langgraph_tools",
    "openai_agents_capture",
    "openai_agents_tools",
    "turboquant_cache",
]


def langgraph_tools(ferrum: Ferrum | SyncFerrum, *names: str) -> "list[BaseTool]":
    """The named servers' tools and the named tools, or else the everyday ones, for LangGraph.

    Raises:
        ImportError: The extra `langgraph` isn't installed.
        InvalidArgumentError: A name is neither a server nor a tool.
    """
    with _extra("langgraph", "langchain_core"):
        from ferrum.adapters.langgraph import adapt

    return [adapt(tool, ferrum) for tool in choose(names)]


def openai_agents_tools(ferrum: Ferrum | SyncFerrum, *names: str) -> "list[Tool]":
    """The named servers' tools and the named tools, or else the everyday ones, for the Agents SDK.

    Raises:
        ImportError: The extra `openai-agents` isn't installed.
        InvalidArgumentError: A name is neither a server nor a tool.
    """
    with _extra("openai-agents", "agents"):
        from ferrum.adapters.openai_agents import adapt

    return [adapt(tool, ferrum) for tool in choose(names)]


def langgraph_capture(
    ferrum: SyncFerrum, *, domain: str = "", namespace: str = "", workspace: str = ""
) -> "BaseCallbackHandler":
    """A callback handler that stores each run of a graph as an episode, when the run ends.

    Raises:
        ImportError: The extra `langgraph` isn't installed.
        TypeError: The client is async.
    """
    with _extra("langgraph", "langchain_core", "langgraph"):
        from ferrum.adapters.langgraph_callbacks import Capture

    return Capture(Sink(ferrum, domain, namespace, workspace))


def openai_agents_capture(
    ferrum: SyncFerrum, *, domain: str = "", namespace: str = "", workspace: str = ""
) -> "TracingProcessor":
    """A trace processor that stores each of the Agents SDK's traces as an episode, when it ends.

    Raises:
        ImportError: The extra `openai-agents` isn't installed.
        TypeError: The client is async.
    """
    with _extra("openai-agents", "agents"):
        from ferrum.adapters.openai_agents_tracing import Capture

    return Capture(Sink(ferrum, domain, namespace, workspace))


def turboquant_cache(
    config: "PreTrainedConfig", bits: int = 4, *, inner_product: bool = False, seed: int = 0
) -> "Cache":
    """An empty transformers cache that holds its keys and values packed by `TurboQuant`.

    `config` is the model's. `inner_product` applies to the keys, which queries are multiplied with.

    Raises:
        ImportError: The extra `transformers` isn't installed.
        InvalidArgumentError: `bits` or `seed` is out of range, or the model's cache is of a kind
            that can't be packed.
    """
    with _extra("transformers", "torch", "transformers"):
        from ferrum.adapters.turboquant.cache import make_cache

    return make_cache(config, bits, inner_product, seed)


@contextmanager
def _extra(extra: str, *packages: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        missing = (error.name or "").partition(".")[0]
        if missing not in packages:
            raise
        raise ModuleNotFoundError(
            f"this needs Ferrum's extra `{extra}`; in a clone, run: pip install '.[{extra}]'",
            name=missing,
        ) from None
