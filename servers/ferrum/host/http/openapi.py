"""The OpenAPI document of the REST routes."""

import re
from collections.abc import Iterable
from typing import Any

from ferrum.client.fields import snake_case
from ferrum.client.version import version
from ferrum.host.catalogue import Tool
from ferrum.host.http import openai_errors
from ferrum.host.http.openai_door import Operation
from ferrum.host.http.rest import PlainRoute

Json = dict[str, Any]

_ERROR = {
    "type": "object",
    "properties": {
        "error": {"type": "string", "description": "The cause and, if there is one, the remedy."},
        "status": {"type": "string", "description": "The gRPC status, such as NOT_FOUND."},
        "field": {"type": "string", "description": "The argument at fault, if one is."},
        "reason": {
            "type": "string",
            "description": "budget, context, rate, credit, database or empty.",
        },
    },
    "required": ["error", "status", "field", "reason"],
}


def openapi(
    tools: Iterable[Tool], routes: Iterable[PlainRoute], operations: Iterable[Operation]
) -> Json:
    paths: dict[str, Json] = {f"/tools/{tool.name}": {"post": _tool(tool)} for tool in tools}
    for route in routes:
        paths.setdefault(route.path, {})[route.verb.lower()] = _route(route)
    for operation in operations:
        paths[operation.path] = {operation.verb.lower(): _openai(operation)}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Ferrum", "version": version()},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {"Error": {"description": "The call failed.", **_content(_ERROR)}},
        },
    }


def _tool(tool: Tool) -> Json:
    return {
        "operationId": tool.name,
        "tags": [tool.server.name],
        "description": tool.definition["description"],
        "requestBody": _body(tool.definition["inputSchema"]),
        "responses": _responses(_content(tool.definition.get("outputSchema", {"type": "object"}))),
    }


def _route(route: PlainRoute) -> Json:
    in_path = re.findall(r"\{(\w+)\}", route.path)
    arguments = route.arguments["properties"]
    others = {name: schema for name, schema in arguments.items() if name not in in_path}
    required = [name for name in route.arguments.get("required", ()) if name in others]
    media = "text/event-stream" if route.method.server_streaming else "application/json"
    operation: Json = {
        "operationId": f"{route.verb.lower()}_{route.server.name}_{snake_case(route.rpc)}",
        "tags": [route.server.name],
        "description": route.description,
        "parameters": [_parameter(name, "path", arguments[name], True) for name in in_path],
        "responses": _responses(_content(route.result, media)),
    }
    if route.verb == "GET":
        operation["parameters"] += [
            _parameter(k, "query", others[k], k in required) for k in others
        ]
    else:
        body = route.arguments | {"properties": others, "required": required}
        operation["requestBody"] = _body(body)
    return operation


def _openai(operation: Operation) -> Json:
    in_path = re.findall(r"\{(\w+)\}", operation.path)
    failure = {"description": "The call failed.", **_content(openai_errors.SCHEMA)}
    return {
        "operationId": f"openai_{operation.answer.__name__}",
        "tags": ["openai"],
        "description": operation.description,
        "parameters": [_parameter(name, "path", {"type": "string"}, True) for name in in_path],
        "responses": _responses(_content({"type": "object"})) | {"default": failure},
        **({"requestBody": _body(operation.body)} if operation.body else {}),
    }


def _parameter(name: str, place: str, schema: Json, required: bool) -> Json:
    return {"name": name, "in": place, "required": required, "schema": schema}


def _body(schema: Json) -> Json:
    return {"required": bool(schema.get("required")), **_content(schema)}


def _responses(content: Json) -> Json:
    return {
        "200": {"description": "The result.", **content},
        "default": {"$ref": "#/components/responses/Error"},
    }


def _content(schema: Json, media: str = "application/json") -> Json:
    return {"content": {media: {"schema": schema}}}
