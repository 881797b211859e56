import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrum.api.coding.v1.coding_pb2 import EditFileRequest, ReadFileRequest, ReadFileResponse
from ferrum.api.coding.v1.testing_pb2 import TEST_STATUS_NO_TESTS, RunTestsRequest, RunTestsResponse
from ferrum.api.inference.v1.inference_pb2 import GenerateRequest
from ferrum.api.memory.v1.memory_pb2 import Episode, LogEpisodeRequest, ToolCall
from ferrum.api.runner.v1.runner_pb2 import RunCommandRequest, RunCommandResponse
from ferrum.client import InvalidArgumentError, LimitExceededError, from_json, to_json
from ferrum.client.json_reader import MAX_NESTING

any_json = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
)


def test_defaults_are_shown_and_unset_optionals_are_not():
    assert to_json(ReadFileResponse()) == {"content": "", "truncated": False}
    assert to_json(RunCommandResponse(exit_code=0))["exit_code"] == 0


def test_numbers_enums_and_times_look_as_people_expect():
    assert to_json(RunCommandResponse(stdout_dropped=2**40))["stdout_dropped"] == 2**40
    assert to_json(RunTestsResponse(status=TEST_STATUS_NO_TESTS))["status"] == "no_tests"
    episode = from_json({"logged_at": "2026-01-31T10:00:00+01:00"}, Episode)
    assert to_json(episode)["logged_at"] == "2026-01-31T09:00:00Z"


@given(any_json)
def test_free_form_data_comes_back_exactly(value):
    sent = from_json({"arguments": {"x": value}}, ToolCall).SerializeToString()
    returned = to_json(ToolCall.FromString(sent))["arguments"]["x"]
    assert json.dumps(returned, sort_keys=True) == json.dumps(value, sort_keys=True)


def test_nesting_up_to_the_limit_survives_the_wire_and_deeper_is_refused():
    value = 1
    for _ in range(MAX_NESTING):
        value = {"x": value}
    request = from_json({"tool_calls": [{"arguments": {"x": value}}]}, LogEpisodeRequest)
    assert LogEpisodeRequest.FromString(request.SerializeToString()) == request
    with pytest.raises(LimitExceededError, match="more than 24 levels"):
        from_json({"arguments": {"x": [value]}}, ToolCall)


def test_json_in_a_string_stands_for_a_list_object_number_or_boolean():
    request = from_json(
        {"argv": '["ls"]', "apply_changes": "true", "timeout_seconds": "5"}, RunCommandRequest
    )
    assert request == RunCommandRequest(argv=["ls"], apply_changes=True, timeout_seconds=5)
    request = from_json({"messages": ['{"role": "User", "content": "[1]"}']}, GenerateRequest)
    assert [(one["role"], one["content"]) for one in to_json(request)["messages"]] == [
        ("user", "[1]")
    ]


def test_null_leaves_a_field_unset():
    assert not from_json({"path": "a", "limit": None}, ReadFileRequest).HasField("limit")


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        (ReadFileRequest, {"pth": "a"}, 'unknown argument "pth" (did you mean `path`?)'),
        (EditFileRequest, {"oldText": "a"}, "did you mean `old_text`?"),
        (RunTestsRequest, {"all_results": True}, 'unknown argument "all_results"'),
        (ReadFileRequest, {"path": 5}, "`path` must be a string, not 5"),
        (ReadFileRequest, {"path": "\ud800"}, "`path` holds half of a Unicode surrogate pair"),
        (ReadFileRequest, {"limit": "ten"}, '`limit` must be a whole number, not "ten"'),
        (ReadFileRequest, {"limit": 1.5}, "`limit` must be a whole number, not 1.5"),
        (ReadFileRequest, {"limit": True}, "`limit` must be a whole number, not true"),
        (ReadFileRequest, {"limit": 10**30}, "`limit` must be at most"),
        (EditFileRequest, {"replace_all": 1}, "`replace_all` must be true or false, not 1"),
        (RunCommandRequest, {"argv": "ls -l"}, '`argv` must be a list, not "ls -l"'),
        (RunCommandRequest, {"argv": ["ls", None]}, "`argv[1]` must be a string, not null"),
        (RunCommandRequest, {"timeout_seconds": "NaN"}, "must be a finite number"),
        (GenerateRequest, {"messages": [{"role": 1}]}, "`messages[0].role` must be one of user,"),
        (Episode, {"logged_at": "yesterday"}, "must be a time such as"),
    ],
)
def test_a_wrong_argument_is_named_with_what_is_wanted(kind, arguments, message):
    with pytest.raises(InvalidArgumentError) as raised:
        from_json(arguments, kind)
    assert message in str(raised.value)
    assert raised.value.field.startswith(next(iter(arguments)))


@given(st.dictionaries(st.sampled_from(list(GenerateRequest.DESCRIPTOR.fields_by_name)), any_json))
def test_any_arguments_give_a_message_or_a_clear_error(arguments):
    try:
        request = from_json(arguments, GenerateRequest)
    except InvalidArgumentError as error:
        outcome = any(name in str(error) for name in arguments)
    else:
        outcome = from_json(to_json(request), GenerateRequest) == request
    assert outcome


@pytest.mark.parametrize(
    "text", ["2026-01-31", "2026-01-31T00:00:00", "2026-01-31 00:00", "2026-01-31t02:00+0200"]
)
def test_a_time_may_be_any_iso_form_and_is_in_utc_without_a_zone(text):
    assert to_json(from_json({"logged_at": text}, Episode))["logged_at"] == "2026-01-31T00:00:00Z"
