"""A tool as the OpenAI Agents SDK takes it."""

import json

from agents import FunctionTool, SpanError, get_current_span

from ferrum.adapters.tools import Tool
from ferrum.client import Ferrum, FerrumError, SyncFerrum


def adapt(tool: Tool, ferrum: Ferrum | SyncFerrum) -> FunctionTool:
    async def invoke(_: object, text: str) -> str:
        try:
            arguments = json.loads(text or "{}")
        except (ValueError, RecursionError) as error:
            return _failed(f"the arguments are not valid JSON: {error}")
        if not isinstance(arguments, dict):
            return _failed("the arguments must be a JSON object")
        try:
            return await tool.call(ferrum, arguments)
        except FerrumError as error:
            return _failed(str(error))

    # Strict mode has no optional arguments and no free-form objects.
    return FunctionTool(tool.name, tool.description, tool.schema, invoke, strict_json_schema=False)


def _failed(cause: str) -> str:
    """An exception would end the run, so the model gets text, and the trace a mark."""
    if span := get_current_span():
        span.set_error(SpanError(message="Error running tool (non-fatal)", data=None))
    return f"Error: {cause}"
