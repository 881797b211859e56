"""The tools, resources and prompts that a server's RPCs ask to be."""

import re
from typing import Any

from google.protobuf.descriptor import (
    Descriptor,
    FieldDescriptor,
    MethodDescriptor,
    ServiceDescriptor,
)

from codegen.contract import CONTENT, PROGRESS, Contract, ContractError
from codegen.schemas import Schemas

Entry = dict[str, Any]

_NAME = re.compile(r"[a-z][a-z0-9_]{0,39}")
_TOOL_NAME = re.compile(r"[a-z][a-z0-9_]{0,29}")
_URI = re.compile(
    r"(?P<path>[a-z]+://(?:[\w./-]|\{\+?\w+\}(?!\{[^?]))+)(?:\{\?(?P<query>\w+(?:,\w+)*)\})?"
)
_MAX_DESCRIPTION = 2047
_MIME_TYPES = {"string": "text/plain", "bytes": "application/octet-stream"}


def tools(contract: Contract, service: ServiceDescriptor) -> list[Entry]:
    return [_tool(contract, m) for m in service.methods if contract.option(m, "tool").name]


def resources(contract: Contract, service: ServiceDescriptor) -> list[Entry]:
    return [
        _resource(contract, method, resource)
        for method in service.methods
        for resource in contract.option(method, "resource")
    ]


def prompts(contract: Contract, service: ServiceDescriptor) -> list[Entry]:
    return [_prompt(contract, m) for m in service.methods if contract.option(m, "prompt").name]


def mime_type(method: MethodDescriptor, resource: Any) -> str:
    if not resource.field:
        return "application/json"
    return str(resource.mime_type or _MIME_TYPES[_kind(method.output_type, resource.field)])


def _tool(contract: Contract, method: MethodDescriptor) -> Entry:
    tool = contract.option(method, "tool")
    problems = {
        f"its name must match {_TOOL_NAME.pattern}": not _TOOL_NAME.fullmatch(tool.name),
        f"it streams, so its response needs a field `progress` of the type {PROGRESS}": (
            method.server_streaming and not _reports_progress(method)
        ),
        "`progress_from` must name an RPC that streams progress, changes nothing, and takes only "
        "fields of this request": (
            tool.progress_from and not _can_watch(contract, method, tool.progress_from)
        ),
    }
    _check(contract, method, "tool", problems)
    hints = {"readOnlyHint": tool.read_only, "openWorldHint": tool.open_world}
    if not tool.read_only:
        hints |= {"destructiveHint": tool.destructive}
        hints |= {"idempotentHint": True} if tool.idempotent else {}
    result = Schemas(contract, arguments=False).message(method.output_type)
    return {
        "rpc": method.name,
        "everyday": tool.everyday,
        "progress_from": tool.progress_from,
        "attachments": [
            name
            for name in result["properties"]
            if _kind(method.output_type, name).removeprefix("repeated ") == CONTENT
        ],
        "definition": {
            "name": tool.name,
            "description": contract.summary(method.full_name),
            "inputSchema": Schemas(contract, arguments=True).message(method.input_type),
            "outputSchema": result,
            "annotations": hints,
        },
    }


def _resource(contract: Contract, method: MethodDescriptor, resource: Any) -> Entry:
    uri = _URI.fullmatch(resource.uri)
    path, query = (uri["path"], uri["query"] or "") if uri else ("", "")
    needed = set(re.findall(r"\{\+?(\w+)\}", path))
    variables = needed | set(re.findall(r"\w+", query))
    arguments, required = _arguments(contract, method)
    problems = {
        **_problems_of_reading(contract, method, resource.name),
        f"{resource.uri!r} is no URI such as ferrum://episodes/{{id}}{{?workspace}}": not uri,
        f"its request has no {_listed(variables - set(arguments))}": variables - set(arguments),
        f"the path of its URI lacks {_listed(required - needed)}": required - needed,
        f"its response has no string or bytes in `{resource.field}`": (
            resource.field and _kind(method.output_type, resource.field) not in _MIME_TYPES
        ),
    }
    _check(contract, method, "resource", problems)
    return {
        "rpc": method.name,
        "field": resource.field,
        "blob": _kind(method.output_type, resource.field) == "bytes",
        "uri": None if needed else path,
        "choices": _choices({name: arguments[name] for name in sorted(variables)}),
        "definition": {
            "name": resource.name,
            "description": contract.summary(method.full_name),
            "uriTemplate": resource.uri,
            "mimeType": mime_type(method, resource),
        },
    }


def _prompt(contract: Contract, method: MethodDescriptor) -> Entry:
    prompt = contract.option(method, "prompt")
    arguments, required = _arguments(contract, method)
    kind = _kind(method.output_type, prompt.field)
    problems = {
        **_problems_of_reading(contract, method, prompt.name),
        f"its response has no string or Content in `{prompt.field}`": (
            kind not in ("string", CONTENT, f"repeated {CONTENT}")
        ),
    }
    _check(contract, method, "prompt", problems)
    return {
        "rpc": method.name,
        "field": prompt.field,
        "choices": _choices(arguments),
        "definition": {
            "name": prompt.name,
            "description": contract.summary(method.full_name),
            "arguments": [
                {"name": name, "description": schema["description"], "required": name in required}
                for name, schema in arguments.items()
            ],
        },
    }


def _check(
    contract: Contract, method: MethodDescriptor, what: str, problems: dict[str, Any]
) -> None:
    problems = problems | {
        "its requests stream": method.client_streaming,
        "it is kept for people": contract.option(method, "operator_only"),
        f"its description must have 1 to {_MAX_DESCRIPTION} characters": (
            not 0 < len(contract.summary(method.full_name)) <= _MAX_DESCRIPTION
        ),
    }
    for problem, found in problems.items():
        if found:
            raise ContractError(f"{method.full_name} can't be a {what}: {problem}")


def _problems_of_reading(contract: Contract, method: MethodDescriptor, name: str) -> dict[str, Any]:
    """Clients fetch resources and prompts without asking their user."""
    return {
        f"its name must match {_NAME.pattern}": not _NAME.fullmatch(name),
        "it must be a read-only tool or have NO_SIDE_EFFECTS": not contract.changes_nothing(method),
        "it streams": method.server_streaming,
    }


def _reports_progress(method: MethodDescriptor) -> bool:
    return method.server_streaming and _kind(method.output_type, "progress") == PROGRESS


def _can_watch(contract: Contract, method: MethodDescriptor, name: str) -> bool:
    watcher = method.containing_service.methods_by_name.get(name)
    if not (watcher and _reports_progress(watcher) and contract.changes_nothing(watcher)):
        return False
    ours, theirs = method.input_type, watcher.input_type
    return all(_kind(ours, field) == _kind(theirs, field) for field in theirs.fields_by_name)


def _arguments(contract: Contract, method: MethodDescriptor) -> tuple[dict[str, Any], set[str]]:
    """The schema of each argument, and the names of those that are required."""
    schema = Schemas(contract, arguments=True).message(method.input_type)
    return schema["properties"], set(schema.get("required", ()))


def _choices(arguments: dict[str, Any]) -> dict[str, list[str]]:
    """The values with which each argument can be completed."""
    return {
        name: ["true", "false"] if schema["type"] == "boolean" else schema.get("enum", [])
        for name, schema in arguments.items()
    }


def _kind(message: Descriptor, name: str) -> str:
    """A field's type, much as a proto spells it. Empty if there is no such field."""
    if (field := message.fields_by_name.get(name)) is None:
        return ""
    named = field.message_type or field.enum_type
    texts = {FieldDescriptor.TYPE_STRING: "string", FieldDescriptor.TYPE_BYTES: "bytes"}
    single = named.full_name if named else texts.get(field.type, f"scalar {field.type}")
    return f"repeated {single}" if field.is_repeated else single


def _listed(names: set[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names))
