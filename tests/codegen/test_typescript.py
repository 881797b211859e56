from codegen.__main__ import PROTOS
from codegen.contract import compile_protos
from codegen.typescript import typescript_modules

PROTO = """
syntax = "proto3";
package ferrum.api.toy.v1;
import "ferrum/api/options/v1/options.proto";
service ToyService {
  // Find **/*.toy files.
  rpc FindToys(FindToysRequest) returns (stream FindToysResponse);
}
message Box {
  // Boxes in this one.
  repeated Box inner_boxes = 1;
  optional uint64 size = 2;
  repeated int64 marks = 3;
}
message FindToysRequest { Box box = 1 [(ferrum.api.options.v1.rules).required = true]; }
message FindToysResponse { map<string, Box> boxes = 1; }
"""


def test_a_message_has_a_form_for_each_direction_and_keeps_its_comments(tmp_path):
    (tmp_path / "toy.proto").write_text(PROTO)
    contract = compile_protos([tmp_path, PROTOS], [tmp_path / "toy.proto"], tmp_path)
    text = " ".join(typescript_modules(contract)["toy.ts"].split())
    for expected in (
        "/** Find **\\/*.toy files. */ findToys(request: FindToysRequest, options?: CallOptions): "
        "AsyncIterableIterator<FindToysResponse>;",
        "FindToysRequest { box: BoxInput; }",
        "FindToysResponse { boxes: Record<string, Box>; }",
        "BoxInput { /** Boxes in this one. */ innerBoxes?: readonly BoxInput[]; "
        "size?: bigint | number; marks?: readonly (bigint | number)[]; }",
        "Box { /** Boxes in this one. */ innerBoxes: Box[]; size?: bigint; marks: bigint[]; }",
    ):
        assert expected in text
