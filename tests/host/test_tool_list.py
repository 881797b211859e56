"""The list of tools is a contract, and `buf breaking` can't see the options that make it.

To accept a change: python -m tests.host.test_tool_list
"""

import asyncio
import difflib
import json
from pathlib import Path

from mcp import Client

from ferrum.client import CallContext
from ferrum.host.catalogue import Catalogue
from ferrum.host.mcp_door import mcp_server
from ferrum.host.registry import SERVERS

GOLDEN = Path(__file__).with_name("golden_lists.txt")


async def lists():
    """What a client is sent, as a line for each fact so that a difference names its tool."""
    async with Client(mcp_server(Catalogue.of(SERVERS), None, CallContext())) as client:
        offers = {
            "tool": (await client.list_tools()).tools,
            "resource": (await client.list_resources()).resources,
            "template": (await client.list_resource_templates()).resource_templates,
            "prompt": (await client.list_prompts()).prompts,
        }
    everyday = [f"everyday {name}" for name in Catalogue.everyday().tools]
    return everyday + [
        line
        for kind, listed in offers.items()
        for offer in listed
        for key, value in offer.model_dump(by_alias=True, exclude_none=True).items()
        if key != "name"
        for line in facts(f"{kind} {offer.name} {key}", value)
    ]


def facts(path, value):
    if not isinstance(value, dict):
        yield f"{path}: {json.dumps(value, ensure_ascii=False)}"
        return
    own = {key: item for key, item in value.items() if key != "properties"}
    nested = own.pop("items") if "properties" in own.get("items", {}) else {}
    yield f"{path}: {json.dumps(own, ensure_ascii=False, sort_keys=True)}"
    if nested:
        yield from facts(f"{path}[]", nested)
    for name, schema in value.get("properties", {}).items():
        yield from facts(f"{path}.{name}", schema)


async def test_the_lists_are_the_golden_ones():
    golden = GOLDEN.read_text(encoding="utf-8").splitlines()
    changes = "\n".join(
        difflib.unified_diff(golden, await lists(), "golden", "now", n=0, lineterm="")
    )
    assert not changes, f"{changes}\nIf that is meant: python -m tests.host.test_tool_list"


if __name__ == "__main__":
    GOLDEN.write_text("\n".join(asyncio.run(lists())) + "\n", encoding="utf-8")
