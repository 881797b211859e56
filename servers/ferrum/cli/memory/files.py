"""Files of memories: Ferrum's JSON Lines, and those of the reference MCP memory server."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ferrum.api.memory.v1.memory_pb2 import Item
from ferrum.client import FerrumError, InvalidArgumentError, from_json, to_json
from ferrum.core.charsets import decode
from ferrum.host.validation import validate

_BATCH_ITEMS = 200
_BATCH_BYTES = 2**21
_TAG_LENGTH = 200


@dataclass
class Contents:
    items: list[Item] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Why each line that was left out couldn't be read."""


def line_of(item: Item) -> bytes:
    written = {name: value for name, value in to_json(item).items() if value}
    return json.dumps(written, ensure_ascii=False).encode() + b"\n"


def parse(data: bytes, name: str) -> Contents:
    """A damaged line costs that line only. Raises InvalidArgumentError for a binary file."""
    # A file that was cut off within a character is still in its encoding.
    if (text := decode(data, whole=False)) is None:
        raise InvalidArgumentError(f"{name} is a binary file, not JSON Lines")
    contents = Contents()
    # Not `splitlines`, which also splits at characters that a JSON string may hold.
    for number, line in enumerate(re.split(r"\r*\n|\r", text.legible()), 1):
        if line := line.strip("\ufeff\x1a \t\xa0"):
            try:
                contents.items += _items(line)
            except FerrumError as error:
                contents.problems.append(f"line {number}: {error}")
    contents.items.sort(key=lambda item: (not item.HasField("session"), item.HasField("link")))
    return contents


def batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    batch: list[Item] = []
    size = 0
    for item in items:
        if batch and (len(batch) == _BATCH_ITEMS or size + item.ByteSize() > _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += item.ByteSize()
    if batch:
        yield batch


def _items(line: str) -> list[Item]:
    try:
        given = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"it is not a whole JSON object ({error})") from None
    items = [from_json(one, Item) for one in _translated(given)]
    for item in items:
        validate(item)
        if item.HasField("memory") and not item.memory.text.strip():
            raise InvalidArgumentError("its text is blank")
    return items


def _translated(given: object) -> Iterator[dict[str, Any]]:
    match given:
        case {
            "type": "entity",
            "name": str(name),
            "entityType": str(kind),
            "observations": [*facts],
        }:
            yield _memory(f"{name} ({kind})", "entity", [name], _id("entity", name))
            for fact in facts:
                if not isinstance(fact, str):
                    raise InvalidArgumentError(f"an observation of {name!r} is not a string")
                id = _id("observation", name, fact)
                yield _memory(f"{name}: {fact}", "observation", [name], id)
                yield _link(id, "about", _id("entity", name))
        case {"type": "relation", "from": str(start), "to": str(end), "relationType": str(how)}:
            # A memory too, since links aren't searched, and that server lets either end be missing.
            id = _id("relation", start, how, end)
            yield _memory(f"{start} {how} {end}", "relation", [start, end], id)
            yield _link(_id("entity", start), how or "related_to", _id("entity", end))
        case dict() if len(given.keys() & {"memory", "session", "link", "episode"}) == 1:
            yield given
        case _:
            raise InvalidArgumentError(
                "it is neither a line of `ferrum memory export`, nor a whole entity or relation "
                "of the reference memory server"
            )


def _memory(text: str, kind: str, names: list[str], id: str) -> dict[str, Any]:
    tags = [name[:_TAG_LENGTH] for name in names]
    return {"memory": {"id": id, "text": text, "kind": kind, "tags": tags}}


def _link(source: str, relation: str, target: str) -> dict[str, Any]:
    return {"link": {"source": source, "relation": relation[:_TAG_LENGTH], "target": target}}


def _id(*parts: str) -> str:
    """That server has no ids. These are the same at each import, so a second adds nothing."""
    return f"memory-{hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]}"
