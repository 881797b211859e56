from types import SimpleNamespace

import pytest

from ferrum.client import InvalidArgumentError
from ferrum.services.evals.calls.call import Call, call_of
from ferrum.services.evals.calls.correctness import MODES, correctness
from tests.services.evals.vectors import vectors


def named(names):
    return list(map(Call, names))


def test_every_vector_comes_out():
    cases = vectors("tool-metrics.jsonl")
    assert len(cases) == 200
    for case in cases:
        calls = [list(map(call_of, case[side])) for side in ("expected", "actual")]
        for key, matches in case["agentevals"].items():
            mode, arguments = key.replace("strict", "exact").split("/")
            assert correctness(*calls, mode, arguments=arguments == "exact").matches is matches, (
                case
            )
        ours = {
            "exact": correctness(*calls, "exact").score,
            "ordered": correctness(*calls, "ordered").score,
            "names": correctness(*calls, ignore_repeats=True).recall,
            "names+args": correctness(*calls, ignore_repeats=True, arguments=True).recall,
        }
        assert ours == pytest.approx(case["deepeval"], abs=1e-6), case


def test_each_mode_has_its_score():
    scores = [correctness(named("trt"), named("rtggt"), mode).score for mode in MODES]
    assert scores == [0, 2 / 3, 3 / 5, 3 / 5, 1]


def test_what_has_no_counterpart_is_numbered():
    found = correctness(named("tet"), named("rret"), ignore_repeats=True)
    assert (found.missing, found.unexpected) == ([1], [1])


@pytest.mark.parametrize(
    ("wanted", "given", "matches"),
    [
        ({"a": 1, "b": [2]}, {"b": (2,), "a": 1.0}, True),
        ({"a": 1}, {"a": True}, False),
        ({"a": [1, 2]}, {"a": [2, 1]}, False),
        ({"a": {}}, {"a": []}, False),
    ],
)
def test_arguments_are_equal_as_in_json(wanted, given, matches):
    assert correctness([Call("f", wanted)], [Call("f", given)], arguments=True).matches is matches


@pytest.mark.parametrize(
    "given",
    [
        {"name": "grep", "arguments": {"pattern": "x"}},
        {"type": "tool_use", "name": "mcp__ferrum__grep", "input": {"pattern": "x"}},
        {"type": "function", "function": {"name": "grep", "arguments": '{"pattern": "x"}'}},
        SimpleNamespace(name="grep", args={"pattern": "x"}),
    ],
)
def test_a_call_is_read_in_each_frameworks_shape(given):
    assert call_of(given).identity == Call("grep", {"pattern": "x"}).identity


def test_wrong_input_is_named():
    with pytest.raises(InvalidArgumentError, match="no mode 'strict'; use exact"):
        correctness([], [], "strict")
    with pytest.raises(InvalidArgumentError, match="needs a `name`"):
        call_of({"tool": "grep"})
    with pytest.raises(InvalidArgumentError, match="must be an object"):
        call_of({"name": "grep", "args": [1]})
