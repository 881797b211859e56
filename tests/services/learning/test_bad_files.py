import codecs
import json
import tracemalloc
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrum.learning import read_traces, to_atif
from ferrum.services.learning.traces import Redactor, reader, scanning
from ferrum.services.learning.traces.scanning import Row, Scanner
from tests.services.learning.support import atif, atif_step, counts, lines, ran, read, used, user

ROWS = [user("Fix déjà vu"), *ran("pytest", "naïve", 1), *ran("pytest")]
TEXT = lines(ROWS)
KEY = "sk-ant-" + "a1B2" * 20


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        TEXT.encode("utf-16-be"),
        TEXT.encode("cp1252"),
        TEXT.replace(": 10,", ': "10",').replace(": 90,", ": 90.0,").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace("\n", "\n\n\ufeff").encode(),
        "".join(json.dumps(row, indent=2) for row in ROWS).encode(),
    ],
    ids=range(8),
)
def test_a_file_reads_the_same_however_it_was_saved(data):
    skipped = Counter()
    assert (read(data, skipped), skipped) == (read(TEXT), {})


def test_a_line_cut_anywhere_costs_only_itself():
    extra = lines([user("Ça", cost=float("nan"), tags=["a"])]).encode()
    before, after = lines(ROWS[:2]).encode(), lines(ROWS[2:]).encode()
    for end in range(1, len(extra) - 1):
        skipped = Counter()
        assert read(before + extra[:end] + b"\n" + after + extra[:end], skipped) == read(TEXT)
        assert skipped == {"unreadable": 2}


def test_zeros_left_by_a_crash_cost_one_row():
    skipped = Counter()
    assert read(lines(ROWS[:2]) + "\0" * 50 + "\n" + lines(ROWS[2:]), skipped) == read(TEXT)
    assert skipped == {"unreadable": 1}


@pytest.mark.parametrize("indent", [None, 2])
def test_a_document_that_is_cut_off_gives_its_whole_steps(indent):
    skipped, whole = Counter(), json.dumps(atif(*[atif_step("ls", "a")] * 3), indent=indent)
    (trace,) = read(whole[:-100], skipped)
    assert (counts(trace), skipped) == ((2, 200, 10), {"unreadable": 1})
    (grown,) = read(whole)
    assert (grown.id, grown.revision > trace.revision) == (trace.id, True)


leaves = st.none() | st.booleans() | st.integers(-99, 99) | st.text('a"\\\n\x01é,]}', max_size=30)
values = st.recursive(
    leaves,
    lambda one: st.lists(one) | st.dictionaries(st.text("ab", max_size=2), one),
    max_leaves=8,
)


@settings(max_examples=60)
@given(st.lists(values, max_size=3), st.sampled_from([None, 1]))
def test_taking_a_value_apart_gives_what_the_standard_parser_does(value, indent):
    class Piecemeal(Scanner):
        def _whole(self):
            apart = self._peek() in '"[{'
            self._room = 10**6
            return scanning._TOO_LARGE if apart else super()._whole()

    text = json.dumps({"a": value}, indent=indent) * 2
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scanning, "WINDOW", 8)
        assert list(Piecemeal(iter(text), ())) == [Row({"a": value})] * 2


def test_no_cut_leaves_a_piece_of_a_secret():
    for padding in range(0, 1300, 7):
        for text in (" " * padding + KEY + " " * 900, " " * 900 + KEY + " " * padding):
            assert "a1B2" not in Redactor().text(text, 200, 200)


def test_texts_are_redacted_storable_and_keep_their_ends():
    arguments = {"env": {"DB_PASSWORD": "x"}, KEY: [[[[[[[[[1]]]]]]]]], "n": [2**70, float("inf")]}
    output = f"first\n{'noise ' * 9000}\x1b[31m{KEY}\x1b[0m \0\ud800 KeyError: 'a'"
    rows = [user(f"Use {KEY}"), *used("tool", arguments, output, failed=True)]
    (trace,) = read(json.dumps(rows))
    (call,) = trace.calls
    assert "a1B2" not in json.dumps(to_atif(trace), allow_nan=False)
    assert call.arguments["env"] == {"DB_PASSWORD": "[secret]"}
    assert call.result.startswith("first\n")
    assert call.result.endswith("[secret] \ufffd\ufffd KeyError: 'a'")
    assert len(call.result) < 4100


def test_a_long_session_keeps_its_start_its_end_and_its_counts(monkeypatch):
    monkeypatch.setattr(reader, "MOST_STEPS", 8)
    rows = [user("Fix"), *(row for n in range(20) for row in ran(f"echo {n}")), user("Stop")]
    (trace,) = read(rows)
    assert [int(call.command[5:]) for call in trace.calls] == [0, 15, 16, 17, 18, 19]
    assert (trace.task, trace.prompts[0].after_calls) == ("Fix", 6)
    assert counts(trace) == counts(read(to_atif(trace))[0]) == (20, 2000, 100)


def test_no_call_is_lost_among_more_sessions_than_stay_open(monkeypatch):
    monkeypatch.setattr("ferrum.services.learning.traces.reading._MOST_OPEN_SESSIONS", 2)
    traces = read([row for session in "abcabc" for row in ran("ls", sessionId=session)])
    assert sum({trace.id: trace.tool_calls for trace in traces}.values()) == 6


BULK = "x" * 200_000
LARGE = {
    "lines": lambda: (lines(row for _ in range(120) for row in ran("ls", BULK + "end", 1)), 120),
    "document": lambda: (json.dumps(atif(*[atif_step("ls", BULK + "end")] * 120)), 120),
    "string": lambda: (lines(ran("ls", BULK * 120 + "end", 1)), 1),
    "list": lambda: (lines([{"a": [BULK] * 120} | ROWS[0], *ran("ls", "end")]), 1),
}


@pytest.mark.long
@pytest.mark.parametrize("shape", LARGE)
def test_a_large_file_is_read_in_a_fraction_of_its_size(shape, tmp_path):
    text, calls = LARGE[shape]()
    (file := tmp_path / "large").write_text(text)
    tracemalloc.start()
    try:
        (trace,) = read_traces(file)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (trace.tool_calls, trace.calls[-1].result[-3:]) == (calls, "end")
    assert peak < len(text) / 3
