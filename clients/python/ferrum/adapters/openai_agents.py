"""A tool as the OpenAI Agents SDK takes it."""

import json

from agents import FunctionTool

from ferrum.adapters.tools import Tool
from ferrum.client import Ferrum, FerrumError, SyncFerrum


def adapt(tool: Tool, ferrum: Ferrum | SyncFerrum) -> FunctionTool:
    # An exception would end the run, while text goes back to the model.
    async def invoke(_: object, text: str) -> str:
        try:
            arguments = json.loads(text or "{}")
        except (ValueError, RecursionError) as error:
            return f"Error: the arguments are not valid JSON: {error}"
        if not isinstance(arguments, dict):
            return "Error: the arguments must be a JSON object"
        try:
            return await tool.call(ferrum, arguments)
        except FerrumError as error:
            return f"Error: {error}"

    # Strict mode has no optional arguments and no free-form objects.
    return FunctionTool(tool.name, tool.description, tool.schema, invoke, strict_json_schema=False)
