import json

import pytest

from codegen.__main__ import PROTOS
from codegen.catalogue import catalogue
from codegen.contract import ContractError, compile_protos
from codegen.python_client import service_client
from codegen.reference import reference

ROUTE = "option (ferrum.api.options.v1.route)"
PROTO = """
syntax = "proto3";
package ferrum.api.toy.v1;
import "ferrum/api/common/v1/progress.proto";
import "ferrum/api/common/v1/value.proto";
import "ferrum/api/options/v1/options.proto";
service ToyService {
  // Play with
  // a toy.
  //
  // For the reference alone.
  rpc Play(PlayRequest) returns (PlayResponse) {
    option (ferrum.api.options.v1.tool) = {name: "play" progress_from: "Watch" read_only: true};
  }
  rpc Watch(WatchRequest) returns (stream WatchResponse) {
    option idempotency_level = NO_SIDE_EFFECTS;
  }
  // Look at it.
  rpc Look(LookRequest) returns (LookResponse) {
    option idempotency_level = NO_SIDE_EFFECTS; // of Look
    option (ferrum.api.options.v1.resource) = {
      name: "toy" uri: "toy://{id}{?shade}" field: "photo"
    };
    option (ferrum.api.options.v1.prompt) = {name: "describe" field: "words"};
  }
}
enum ToyColour { TOY_COLOUR_UNSPECIFIED = 0; TOY_COLOUR_DARK_RED = 1; }
message Part { optional int64 count = 1 [(ferrum.api.options.v1.rules) = {minimum: 1}]; }
message PlayRequest {
  // Which | toy.
  string name = 1 [(ferrum.api.options.v1.rules) = {required: true max_length: 9}];
  repeated Part parts = 2;
  ToyColour colour = 3;
  map<string, ferrum.api.common.v1.Value> extra = 4;
  bytes raw = 5 [(ferrum.api.options.v1.rules).grpc_only = true];
}
message PlayResponse {}
message WatchRequest { string name = 1; }
message WatchResponse { ferrum.api.common.v1.Progress progress = 1; }
message LookRequest {
  // Which.
  string id = 1 [(ferrum.api.options.v1.rules).required = true];
  ToyColour shade = 2;
}
message LookResponse { bytes photo = 1; string words = 2; }
"""


@pytest.fixture
def generate(tmp_path):
    def generate(writer, text=PROTO):
        (tmp_path / "toy.proto").write_text(text)
        contract = compile_protos([tmp_path, PROTOS], [tmp_path / "toy.proto"], tmp_path)
        return writer(contract, *contract.services)

    return generate


def test_comments_and_rules_become_the_tools_schema(generate):
    (tool,) = json.loads(generate(catalogue))["tools"]
    assert tool["definition"]["description"] == "Play with a toy."
    schema = tool["definition"]["inputSchema"]
    assert (schema["required"], schema["additionalProperties"]) == (["name"], False)
    name, parts, colour, extra = schema["properties"].values()
    assert name == {"type": "string", "maxLength": 9, "description": "Which | toy."}
    assert (
        parts["items"]["properties"]["count"].items() >= {"type": "integer", "minimum": 1}.items()
    )
    assert (colour["enum"], extra["type"]) == (["dark_red"], "object")


def test_options_become_resources_and_prompts(generate):
    offers = json.loads(generate(catalogue))
    (resource,), (prompt,) = offers["resources"], offers["prompts"]
    assert (resource["blob"], resource["uri"]) == (True, None)
    assert resource["choices"] == prompt["choices"] == {"id": [], "shade": ["dark_red"]}
    assert prompt["definition"]["arguments"] == [
        {"name": "id", "description": "Which.", "required": True},
        {"name": "shade", "description": "", "required": False},
    ]


def test_the_reference_has_the_whole_comment_and_the_limits(generate):
    page = generate(reference)
    assert "For the reference alone." in page
    assert "| `name` | string | Which \\| toy. (required; at most 9 characters) |" in page
    assert "## Part" in page
    assert "MCP resource `toy`, at `toy://{id}{?shade}` (application/octet-stream)." in page
    assert "MCP prompt `describe`." in page


@pytest.mark.parametrize(
    ("writer", "good", "bad", "message"),
    [
        (catalogue, '"play"', '"toy.play"', "its name must match"),
        (catalogue, "(PlayResponse)", "(stream PlayResponse)", "needs a field `progress`"),
        (catalogue, "(PlayRequest)", "(stream PlayRequest)", "its requests stream"),
        (catalogue, '"Watch"', '"Look"', "`progress_from` must"),
        (catalogue, "{ string name", "{ int32 name", "`progress_from` must"),
        (catalogue, "NO_SIDE_EFFECTS; // of Look", "IDEMPOTENT;", "must be a read-only"),
        (catalogue, "(LookResponse)", "(stream LookResponse)", "resource: it streams"),
        (catalogue, "toy://{id}", "toys/{id}", "is no URI"),
        (catalogue, "{?shade}", "{shade}", "is no URI"),
        (catalogue, "{?shade}", "{?hue}", "request has no `hue`"),
        (catalogue, "{id}{?shade}", "all{?id}", "URI lacks `id`"),
        (catalogue, "bytes photo", "int32 photo", "no string or bytes in `photo`"),
        (catalogue, '"words"', '"photo"', "no string or Content in `photo`"),
        (
            catalogue,
            "only: true};",
            "only: true}; option (ferrum.api.options.v1.operator_only) = true;",
            "people",
        ),
        (catalogue, "true};", f'true}}; {ROUTE}.post = "/toys/{{id}}";', "has no field id"),
        (catalogue, "true};", f'true}}; {ROUTE}.post = "toys";', "no path"),
        (catalogue, "true};", f'false}}; {ROUTE}.get = "/toys";', "changes nothing"),
        (catalogue, "a toy.", "x" * 3000, "its description"),
        (catalogue, "optional int64 count", "Part inner", "contains itself"),
        (service_client, "bytes raw", "bytes from", "Python keyword"),
        (catalogue, "bytes raw", "bites raw", "not defined"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_proto_that_a_client_couldnt_use_is_refused(generate, writer, good, bad, message):
    with pytest.raises(ContractError, match=message):
        generate(writer, PROTO.replace(good, bad))
