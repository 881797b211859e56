import json

import pytest

from codegen.__main__ import PROTOS
from codegen.catalogue import catalogue
from codegen.contract import ContractError, compile_protos
from codegen.python_client import service_client
from codegen.reference import reference

PROTO = """
syntax = "proto3";
package ferrum.api.toy.v1;
import "ferrum/api/common/v1/value.proto";
import "ferrum/api/options/v1/options.proto";
service ToyService {
  // Play with
  // a toy.
  //
  // For the reference alone.
  rpc Play(PlayRequest) returns (PlayResponse) {
    option (ferrum.api.options.v1.tool) = {name: "play" read_only: true};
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


def test_the_reference_has_the_whole_comment_and_the_limits(generate):
    page = generate(reference)
    assert "For the reference alone." in page
    assert "| `name` | string | Which \\| toy. (required; at most 9 characters) |" in page
    assert "## Part" in page


@pytest.mark.parametrize(
    ("writer", "good", "bad", "message"),
    [
        (catalogue, '"play"', '"toy.play"', "its name must match"),
        (catalogue, "(PlayResponse)", "(stream PlayResponse)", "it streams"),
        (
            catalogue,
            "true};",
            "true}; option (ferrum.api.options.v1.operator_only) = true;",
            "people",
        ),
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
