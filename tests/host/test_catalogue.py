"""The tool list keeps to what every MCP client accepts."""

import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from mcp.shared.uri_template import UriTemplate

from ferrum.client import InvalidArgumentError
from ferrum.host.catalogue import Catalogue, offers_of
from ferrum.host.registry import SERVERS

TOOLS = Catalogue.of(SERVERS).tools
every_tool = pytest.mark.parametrize("tool", [t.definition for t in TOOLS.values()], ids=TOOLS)


def schemas_in(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), schema.get("items")]
    for child in [*inner, schema.get("additionalProperties")]:
        if isinstance(child, dict):
            yield from schemas_in(child)


def test_the_default_list_is_small():
    listed = [tool.definition for tool in Catalogue.everyday().tools.values()]
    assert len(listed) <= 32
    assert len(json.dumps(listed, separators=(",", ":"))) <= 32_000


def test_no_two_offers_share_a_name_or_a_uri():
    offers = [offer for server in SERVERS.values() for offer in offers_of(server)]
    assert len({(type(offer), offer.name) for offer in offers}) == len(offers)
    resources = Catalogue(offers).resources.values()
    for resource in resources:
        template = UriTemplate.parse(resource.template)
        uri = template.expand(dict.fromkeys(template.variable_names, "a"))
        matching = [r for r in resources if UriTemplate.parse(r.template).match(uri) is not None]
        assert matching == [resource]


@every_tool
def test_names_and_descriptions_fit(tool):
    assert re.fullmatch("[a-z][a-z0-9_]{0,29}", tool["name"])
    assert 0 < len(tool["description"]) < 2048
    assert " Use it " in tool["description"], "it must say when to use the tool"
    assert all(argument["description"] for argument in tool["inputSchema"]["properties"].values())


@every_tool
@pytest.mark.parametrize("side", ["inputSchema", "outputSchema"])
def test_schemas_are_flat_and_typed(tool, side):
    Draft202012Validator.check_schema(tool[side])
    assert tool[side]["type"] == "object"
    for schema in schemas_in(tool[side]):
        assert isinstance(schema["type"], str)
        assert not {"$ref", "oneOf", "anyOf", "allOf"} & schema.keys()
        assert (schema["type"] == "array") == ("items" in schema)
        assert all(isinstance(value, str) for value in schema.get("enum", []))
        ids = [v for k, v in schema.get("properties", {}).items() if re.search("(^|_)id$", k)]
        assert all(id["type"] == "string" for id in ids)


def test_the_promised_names_are_kept():
    """`buf breaking` doesn't look into options, where a tool's name is."""
    for line in Path(__file__).with_name("promised_tools.txt").read_text().splitlines():
        name, required, optional, results = (set(part.split()) for part in line.split("|"))
        tool = TOOLS[name.pop()].definition
        assert set(tool["inputSchema"].get("required", [])) == required, line
        assert optional <= tool["inputSchema"]["properties"].keys(), line
        assert results <= tool["outputSchema"]["properties"].keys(), line


def test_a_tool_of_another_list_is_told_its_server():
    with pytest.raises(InvalidArgumentError, match=r"`ferrum mcp memory` offers it.* /memory/mcp"):
        Catalogue.everyday().find("memory_get")


def test_an_unknown_tool_is_told_of_those_that_are_not_listed():
    served = Catalogue.everyday().besides(Catalogue.of(["relay"]))
    for name, hint in {"relay_sumbit": "did you mean relay_submit", "zzz": "/SERVER/mcp"}.items():
        with pytest.raises(InvalidArgumentError, match=hint):
            served.find(name)
