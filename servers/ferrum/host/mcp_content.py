"""Results, as JSON has them, in the shapes that MCP gives to content."""

import json
from typing import Any

import mcp_types

from ferrum.host.offers import Resource, Tool

Contents = mcp_types.TextResourceContents | mcp_types.BlobResourceContents


def tool_result(tool: Tool, result: dict[str, Any]) -> mcp_types.CallToolResult:
    attached = [block for name in tool.attachments for block in blocks(result.pop(name, []))]
    # Clients differ in which of the two they show the model, so each is complete.
    content = [mcp_types.TextContent(text=_compact(result)), *attached]
    return mcp_types.CallToolResult(content=content, structured_content=result)


def resource_contents(resource: Resource, uri: str, value: Any) -> Contents:
    body = {"blob" if resource.blob else "text": value if resource.field else _compact(value)}
    return _contents(uri, resource.definition["mimeType"], body)


def blocks(value: str | dict[str, str] | list[dict[str, str]]) -> list[mcp_types.ContentBlock]:
    """A block for a string or a `Content`, or one for each `Content` of a list."""
    if isinstance(value, str):
        return [mcp_types.TextContent(text=value)]
    return [_block(content) for content in (value if isinstance(value, list) else [value])]


def _block(content: dict[str, str]) -> mcp_types.ContentBlock:
    uri = content["uri"]
    mime_type = content["mime_type"]
    if "blob" in content and mime_type.startswith("image/"):
        return mcp_types.ImageContent(data=content["blob"], mime_type=mime_type)
    if "blob" in content and mime_type.startswith("audio/"):
        return mcp_types.AudioContent(data=content["blob"], mime_type=mime_type)
    if "blob" in content or uri:
        return mcp_types.EmbeddedResource(resource=_contents(uri, mime_type or None, content))
    return mcp_types.TextContent(text=content.get("text", ""))


def _contents(uri: str, mime_type: str | None, body: dict[str, str]) -> Contents:
    if "blob" in body:
        return mcp_types.BlobResourceContents(uri=uri, mime_type=mime_type, blob=body["blob"])
    return mcp_types.TextResourceContents(uri=uri, mime_type=mime_type, text=body.get("text", ""))


def _compact(result: object) -> str:
    return json.dumps(result, ensure_ascii=False, separators=(",", ":"))
