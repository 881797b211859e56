"""The tools that the model may call: Ferrum's own, and one to keep notes."""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from ferrum.adapters.tools import Tool, choose
from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.client import Ferrum, FerrumError, InvalidArgumentError, from_json, to_json
from ferrum.services.agent.executors.loop.state import State
from ferrum.services.agent.executors.loop.turns import Exchange, size

_NAMES = (
    *("read_file", "grep", "glob", "list_dir", "git_diff"),
    *("edit_file", "write_file", "apply_patch", "run_tests", "run_command"),
)
# A job's id could be that of a held-out check, and the sandbox is the user's to choose.
_WITHHELD = ("workspace", "job_id", "cancel", "isolation")
_UNSHOWN = ("job_id", "seconds", "isolation", "isolation_gaps")
_NOTES = "keep_notes"


class Toolbox:
    def __init__(self, ferrum: Ferrum, state: State, notes_bytes: int) -> None:
        self._ferrum, self._state, self._notes_bytes = ferrum, state, notes_bytes
        self.definitions = [
            *(_definition(tool.name, tool.description, tool.schema) for tool in _tools().values()),
            _definition(
                _NOTES,
                "Replace your notes: the plan, what you have found out, and what didn't work. "
                f"They are kept when older turns are dropped. At most {notes_bytes} bytes.",
                {"properties": {"text": {"type": "string"}}, "required": ["text"]},
            ),
        ]

    async def run(self, call: pb.ToolCall) -> Exchange:
        """Whatever is wrong with the call is for the model to hear."""
        try:
            return Exchange(call, await self._result(call.name, to_json(call)["arguments"]))
        except FerrumError as error:
            return Exchange(call, str(error), failed=True)

    async def _result(self, name: str, arguments: Mapping[str, Any]) -> str:
        if name == _NOTES:
            return self._keep_notes(arguments)
        if (tool := _tools().get(name)) is None:
            names = ", ".join(definition.name for definition in self.definitions)
            raise InvalidArgumentError(f"there is no tool {name!r}; the tools are: {names}")
        _check_names(arguments, tool.schema["properties"])
        result = json.loads(await tool.call(self._ferrum, arguments))
        self._state.note(name, arguments, result)
        return _shown(result)

    def _keep_notes(self, arguments: Mapping[str, Any]) -> str:
        _check_names(arguments, ["text"])
        if not isinstance(text := arguments.get("text"), str):
            raise InvalidArgumentError("`text` must be a string")
        if size(text) > self._notes_bytes:
            raise InvalidArgumentError(
                f"`text` has {size(text)} bytes, and the limit is {self._notes_bytes}; shorten it"
            )
        self._state.notes = text
        return "Kept."


@cache
def _tools() -> dict[str, Tool]:
    return {tool.name: _narrowed(tool) for tool in choose(_NAMES)}


def _narrowed(tool: Tool) -> Tool:
    offered = {k: v for k, v in tool.schema["properties"].items() if k not in _WITHHELD}
    return replace(tool, schema={**tool.schema, "properties": offered})


def _definition(name: str, description: str, schema: Mapping[str, Any]) -> pb.Tool:
    # As text, a schema keeps the order of its keys, without which no prompt would be cached.
    parameters = json.dumps(schema, separators=(",", ":"))
    return from_json({"name": name, "description": description, "parameters": parameters}, pb.Tool)


def _check_names(arguments: Mapping[str, Any], known: Collection[str]) -> None:
    if unknown := sorted(set(arguments).difference(known)):
        raise InvalidArgumentError(
            f"unknown argument {unknown[0][:100]!r}; the arguments are: {', '.join(known)}"
        )


def _shown(result: Mapping[str, Any]) -> str:
    """A line of JSON, and then each text of several lines as it is, to be copied into an edit."""
    told = {k: v for k, v in result.items() if k not in _UNSHOWN and v not in ("", [])}
    texts = {k: v for k, v in told.items() if isinstance(v, str) and "\n" in v}
    rest = json.dumps({k: v for k, v in told.items() if k not in texts}, ensure_ascii=False)
    return "\n".join([rest, *(f"{name}:\n{text}" for name, text in texts.items())])
