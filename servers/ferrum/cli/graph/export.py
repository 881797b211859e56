"""The formats of `ferrum graph export`. Each takes batches in which all nodes precede all edges."""

import json
import re
from collections.abc import AsyncIterator
from typing import Any

from ferrum.cli.common.json_output import escaped

Json = dict[str, Any]

_NAMING = ("title", "name", "text", "summary", "key", "id")
_MAX_CAPTION = 120
# Mermaid reads Markdown, HTML, icons and formulas in a label, and `direction TB` anywhere.
_NOT_PLAIN = re.compile(r"[^\w ,-]|(?<![^\W_])_|_(?![^\W_])|^-|(?<=direction) ")


async def _json(batches: AsyncIterator[Json]) -> AsyncIterator[str]:
    """One document, with an element on each line."""
    opened, comma = "nodes", ""
    yield '{"nodes": ['
    async for batch in batches:
        for kind in ("nodes", "edges"):
            for element in batch[kind]:
                if kind != opened:
                    opened, comma = kind, ""
                    yield '\n], "edges": ['
                text = json.dumps(element, ensure_ascii=False, sort_keys=True)
                yield f"{comma}\n  " + escaped(text)
                comma = ","
    yield "\n]}\n" if opened == "edges" else '\n], "edges": []}\n'


async def _mermaid(batches: AsyncIterator[Json]) -> AsyncIterator[str]:
    yield "flowchart LR\n"
    async for batch in batches:
        for node in batch["nodes"]:
            yield f'  n{node["id"]}["{"<br>".join(map(_label, _caption(node)))}"]\n'
        for edge in batch["edges"]:
            yield f'  n{edge["source"]} -->|"{_label(edge["type"])}"| n{edge["target"]}\n'


def _caption(node: Json) -> list[str]:
    properties = node["properties"]
    lines = [", ".join(node["labels"]) or f"node {node['id']}"]
    lines += [properties[key] for key in _NAMING if properties.get(key, "") != ""][:1]
    if isinstance(success := properties.get("success"), bool):
        lines.append("succeeded" if success else "failed")
    if "status" in properties:
        lines.append(properties["status"])
    return [str(line) for line in lines]


def _label(text: str) -> str:
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    if len(text) > _MAX_CAPTION:
        text = text[: _MAX_CAPTION - 1] + "…"
    return _NOT_PLAIN.sub(lambda found: f"#{ord(found[0])};", text) or "#32;"


FORMATS = {"json": _json, "mermaid": _mermaid}
