"""A tool as LangGraph and LangChain take it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.tools import BaseTool, ToolException
from pydantic import PrivateAttr

from ferrum.adapters.tools import Tool
from ferrum.client import Ferrum, FerrumError, SyncFerrum


class _FerrumTool(BaseTool):
    """Not a `StructuredTool`, which would keep an argument named `config` for itself."""

    _tool: Tool = PrivateAttr()
    _ferrum: Ferrum | SyncFerrum = PrivateAttr()

    def _run(self, /, **arguments: Any) -> str:
        if not isinstance(self._ferrum, SyncFerrum):
            raise TypeError("this tool has an async client; use ainvoke, or else connect_sync")
        with _for_the_model():
            return self._tool.call_sync(self._ferrum, arguments)

    async def _arun(self, /, **arguments: Any) -> str:
        with _for_the_model():
            return await self._tool.call(self._ferrum, arguments)


def adapt(tool: Tool, ferrum: Ferrum | SyncFerrum) -> BaseTool:
    adapted = _FerrumTool(
        name=tool.name,
        description=tool.description,
        args_schema=tool.schema,
        handle_tool_error=True,
    )
    adapted._tool, adapted._ferrum = tool, ferrum
    return adapted


@contextmanager
def _for_the_model() -> Iterator[None]:
    try:
        yield
    except FerrumError as error:
        raise ToolException(f"Error: {error}") from error
