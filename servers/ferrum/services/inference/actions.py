"""Tools for any local model, whatever its template knows of them.

A model that has tools writes one call in JSON, to which a grammar holds it. Answering in words is
one more tool: small models choose far better among tools than between a tool and words. Tools,
earlier calls and their results reach the template as ordinary text.
"""

import contextlib
import json
import re
import secrets
from collections.abc import Mapping
from typing import Any

from ferrum.client.errors import FerrumError, PreconditionError, UnavailableError
from ferrum.services.inference import schemas
from ferrum.services.inference.engine import Prompt, Schema, Tool, ToolCall, Turn

Message = dict[str, str]

_TOOLS = """You can call these tools:
{tools}

Reply with one JSON object:
{{"name": <the tool's name>, "arguments": <an object of its arguments>}}"""

_SCHEMA = "Reply with JSON that satisfies this schema:\n{schema}"

# The keywords by which an object may have more properties than it lists.
_OPEN = {"$ref", "allOf", "anyOf", "oneOf", "if", "dependentSchemas"}

# As much of a string as can be decoded. The first half of a surrogate pair waits for the second.
_DECODABLE = re.compile(
    r"""(?: [^"\\] | \\[^u] | \\u(?!d[89ab])\w{4}
          | \\u\w{4} (?: \\ud[c-f]\w\w | (?= [^\\] | \\[^u] | \\u\w{4}) ) )*""",
    re.IGNORECASE | re.VERBOSE,
)


def messages(prompt: Prompt) -> list[Message]:
    """The conversation as text, in which the user and the assistant alternate around calls."""
    system = "\n\n".join(filter(None, [prompt.system, _instructions(prompt)]))
    laid_out = [{"role": "system", "content": system}] if system else []
    names: dict[str, str] = {}
    follows_result = False
    for turn in prompt.turns:
        names |= {call.id: call.name for call in turn.tool_calls}
        if turn.role == "assistant":
            laid_out.append({"role": "assistant", "content": _as_written(turn, prompt)})
        else:
            text = _result(turn, names) if turn.role == "tool" else turn.content
            if follows_result:
                laid_out[-1]["content"] += f"\n\n{text}"
            else:
                laid_out.append({"role": "user", "content": text})
        follows_result = turn.role == "tool"
    return laid_out


def output_schema(prompt: Prompt) -> Schema | None:
    """What the model's output is held to, if anything."""
    if not prompt.tools:
        return prompt.schema
    tools = _callable(prompt)
    if prompt.tool_choice != "required" and not prompt.required_tool:
        tools.append(_answering(prompt))
    calls, definitions = [], {}
    for tool in tools:
        home = f"#/$defs/{tool.name}"
        definitions[tool.name] = _moved(_arguments(tool), home)
        calls.append(_object(name={"const": tool.name}, arguments={"$ref": home}))
    return {"anyOf": calls, "$defs": definitions}


class Action:
    """A call or an answer that is being written."""

    def __init__(self, prompt: Prompt) -> None:
        self._answering = _answering(prompt).name
        opening = f'{{ "name" : "{self._answering}" , "arguments" : {{ "text" : "'
        self._answer_start = re.compile(r"\s*".join(map(re.escape, opening.split())))
        self._written = ""
        self._decoded_to = 0

    def feed(self, output: str) -> str:
        """Take more of the output, and return what it adds to the answer."""
        self._written += output
        if not self._decoded_to:
            if not (start := self._answer_start.match(self._written)):
                return ""
            self._decoded_to = start.end()
        more = _DECODABLE.match(self._written, self._decoded_to)
        assert more
        self._decoded_to = more.end()
        return str(_loads(f'"{more[0]}"'))

    def calls(self) -> tuple[ToolCall, ...]:
        """Of a whole action. Raises PreconditionError if no grammar can have been in force."""
        if self._decoded_to:
            return ()
        with contextlib.suppress(ValueError):
            match _loads(self._written):
                case {"name": str(name), "arguments": dict(arguments)} if name != self._answering:
                    return (ToolCall(f"call_{secrets.token_hex(12)}", name, arguments),)
        raise PreconditionError(
            "llama.cpp couldn't hold the model to the tools' parameters; "
            "look in them for a broken $ref or pattern"
        )


def check(call: ToolCall, prompt: Prompt) -> None:
    """Raises UnavailableError if it breaks a rule that the grammar couldn't express. It blocks."""
    tool = next((tool for tool in _callable(prompt) if tool.name == call.name), None)
    if tool is None:
        raise UnavailableError(f"the model called {call.name!r}, which it may not; try again")
    # These would be matched with no limit of time.
    if "patternProperties" in _dumps(tool.parameters):
        return
    try:
        schemas.check(_dumps(call.arguments), tool.parameters)
    except FerrumError as error:
        problem = str(error).replace("`output_schema`", f"the schema of {tool.name}")
        raise UnavailableError(problem) from None


def _callable(prompt: Prompt) -> list[Tool]:
    tools = () if prompt.tool_choice == "none" else prompt.tools
    return [tool for tool in tools if prompt.required_tool in ("", tool.name)]


def _answering(prompt: Prompt) -> Tool:
    name = "reply"
    while any(tool.name == name for tool in prompt.tools):
        name += "_"
    parameters = {
        "type": "object",
        "properties": {"text": {"type": "string"}},
        "required": ["text"],
    }
    return Tool(name, "Answer the user directly, when no other tool is needed", parameters)


def _arguments(tool: Tool) -> Schema:
    schema = {key: value for key, value in tool.parameters.items() if key not in ("$id", "$schema")}
    # A small model invents arguments wherever it may.
    named = schema.get("properties")
    if named is not None and {*schema.get("required", ())} <= {*named} and not _OPEN & {*schema}:
        schema.setdefault("additionalProperties", False)
    return schema | {"type": "object"}


def _instructions(prompt: Prompt) -> str:
    if prompt.tools:
        return _TOOLS.format(tools="\n".join(map(_described, (*prompt.tools, _answering(prompt)))))
    return "" if prompt.schema is None else _SCHEMA.format(schema=_dumps(prompt.schema))


def _described(tool: Tool) -> str:
    return _dumps({"name": tool.name, "description": tool.description, "schema": tool.parameters})


def _as_written(turn: Turn, prompt: Prompt) -> str:
    """As the model itself would have put it, so that it keeps to the form, and the cache is hit."""
    text = turn.content
    if text and prompt.tools:
        text = _call(_answering(prompt).name, {"text": text})
    calls = [_call(call.name, call.arguments) for call in turn.tool_calls]
    return "\n".join(filter(None, [text, *calls]))


def _call(name: str, arguments: Mapping[str, Any]) -> str:
    return _dumps({"name": name, "arguments": arguments})


def _result(turn: Turn, names: dict[str, str]) -> str:
    outcome = "failed" if turn.is_error else "returned"
    return f"The tool {names[turn.tool_call_id]} {outcome}:\n{turn.content}"


def _object(**properties: Schema) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _moved(schema: Any, home: str) -> Any:
    """The schema with its references to itself pointing to where it now lies."""
    if isinstance(schema, list):
        return [_moved(item, home) for item in schema]
    if not isinstance(schema, dict):
        return schema
    moved = {key: _moved(value, home) for key, value in schema.items()}
    if isinstance(reference := schema.get("$ref"), str) and reference.startswith("#"):
        moved["$ref"] = home + reference[1:]
    return moved


def _dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _loads(text: str) -> Any:
    # JSON can escape half of a surrogate pair, which is no character and can't be sent on.
    halves = _dumps(json.loads(text, strict=False))
    return json.loads(halves.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
