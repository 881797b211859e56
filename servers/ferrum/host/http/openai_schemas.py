"""The part of OpenAI's requests that is served. It checks them, and /openapi.json shows it."""

from typing import Any

from ferrum.client import InvalidArgumentError

Json = dict[str, Any]

_TEXT = {"type": "string"}
_NUMBER = {"type": "number"}
_FLAG = {"type": "boolean"}
_COUNT = {"type": "integer", "minimum": 1}
_FREE = {"type": "object"}
_IGNORED = {"description": "Ignored, since it doesn't change the answer."}
_UNSUPPORTED: Json = {"not": {}}


def _object(*required: str, **properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(required)}


def _list(items: Json, most: int) -> Json:
    return {"type": "array", "maxItems": most, "items": items}


def _text_or(other: Json) -> Json:
    return other | {"type": ["string", other["type"]]}


def _only(*values: object) -> Json:
    return {"enum": list(values)}


_FUNCTION = _only("function")
_CALL = _object(
    "id",
    "function",
    type=_FUNCTION,
    id=_TEXT,
    function=_object("name", "arguments", name=_TEXT, arguments=_TEXT),
)
_MESSAGE = _object(
    "role",
    role=_only("system", "developer", "user", "assistant", "tool"),
    content=_text_or(_list(_object("type", "text", type=_only("text"), text=_TEXT), 1000)),
    refusal=_TEXT,
    tool_calls=_list(_CALL, 128),
    tool_call_id=_TEXT,
    audio=_UNSUPPORTED,
    function_call=_UNSUPPORTED,
)
_TOOL = _object(
    "function",
    type=_FUNCTION,
    function=_object("name", name=_TEXT, description=_TEXT, parameters=_FREE, strict=_FLAG),
)

CHAT = _object(
    "model",
    "messages",
    model=_TEXT,
    messages=_list(_MESSAGE, 10_000),
    stream=_FLAG,
    stream_options=_object(include_usage=_FLAG),
    tools=_list(_TOOL, 128),
    tool_choice=_text_or(_object("function", type=_FUNCTION, function=_object("name", name=_TEXT))),
    parallel_tool_calls=_FLAG,
    response_format=_object(
        "type", type=_only("text", "json_object", "json_schema"), json_schema=_object(schema=_FREE)
    ),
    max_tokens=_COUNT,
    max_completion_tokens=_COUNT,
    stop=_text_or(_list(_TEXT, 16)),
    seed={"type": "integer"},
    temperature=_NUMBER,
    top_p=_NUMBER,
    user=_TEXT,
    n=_only(1),
    frequency_penalty=_only(0),
    presence_penalty=_only(0),
    logit_bias=_only({}),
    logprobs=_only(False),
    top_logprobs=_only(0),
    modalities=_only(["text"]),
    reasoning_effort=_only("none"),
    verbosity=_only("medium"),
    **dict.fromkeys(("metadata", "store", "service_tier", "safety_identifier"), _IGNORED),
    **dict.fromkeys(("prompt_cache_key", "prompt_cache_options"), _IGNORED),
    **dict.fromkeys(("prompt_cache_retention", "prediction"), _IGNORED),
) | {"additionalProperties": False}

EMBEDDINGS = _object(
    "model",
    "input",
    model=_TEXT,
    input=_text_or(_list(_TEXT, 512)),
    encoding_format=_only("float", "base64"),
    user=_TEXT,
) | {"additionalProperties": False}


def checked(body: Json, schema: Json) -> Json:
    """The body without its nulls, which stand for parameters left out."""
    from jsonschema import Draft202012Validator

    given: Json = _without_nulls(body, schema)
    fault = next(Draft202012Validator(schema).iter_errors(given), None)
    if fault is None:
        return given
    path: list[Any] = list(fault.absolute_path)
    rule: Any = fault.validator_value
    found: Any = fault.instance
    match fault.validator:
        case "required":
            path.append(next(name for name in rule if name not in found))
            problem = "is required"
        case "additionalProperties":
            path.append(next(name for name in found if name not in schema["properties"]))
            problem = "isn't supported here; leave it out"
        case "enum":
            allowed = " or ".join(map(repr, rule))
            problem = f"can only be {allowed} here, not {repr(found)[:80]}"
        case "type":
            problem = f"must be of the type {rule if isinstance(rule, str) else ' or '.join(rule)}"
        case "minimum":
            problem = f"must be at least {rule}"
        case "maxItems":
            problem = f"can have at most {rule:,} items"
        case _:
            problem = "isn't supported here; leave it out"
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:100]}" for step in path)
    field = "".join(steps)[1:].encode(errors="replace").decode()
    raise InvalidArgumentError(f"`{field}` {problem}", field=field)


def _without_nulls(value: Any, schema: Json) -> Any:
    """A caller's own schemas, which have no `properties` here, keep theirs."""
    if isinstance(value, dict) and "properties" in schema:
        given = {name: item for name, item in value.items() if item is not None}
        return {k: _without_nulls(v, schema["properties"].get(k, {})) for k, v in given.items()}
    if isinstance(value, list) and "items" in schema and len(value) <= schema["maxItems"]:
        return [_without_nulls(item, schema["items"]) for item in value]
    return value
