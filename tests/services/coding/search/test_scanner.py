import re
import sys

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from ferrum.services.coding.search.literals import find_clues, fold
from ferrum.services.coding.search.runs import find_runs
from ferrum.services.coding.search.scanner import Scanner

FORMS = ["{}{}", "{}{}", "({}|{})", "(?:{})?{}", "({})+{}", "(?i:{}){}", "(?-i:{}){}", "(?!{}){}"]
ATOMS = ["a", "s", "K", "i", "é", "É", ".", "^", "$", r"\s", r"\b", "[as]", r"\n", ""]
ATOMS += ["[as]{2}", "[A-K]+", r"\w{3}", "[^a]{2,}", r"\S*"]
patterns = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner),
    max_leaves=6,
)


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    patterns,
    st.sampled_from([0, re.I]),
    st.lists(st.text("aAsSkKiéÉſİ ", max_size=5)),
    # Clues are dense without it and sparse with it. On long lines, nested repeats would never end.
    st.sampled_from([[], ["-" * 5] * 200]),
)
def test_the_short_cuts_find_what_re_finds_line_by_line(tmp_path, pattern, flags, lines, padding):
    assume(lines)
    lines = [*lines, *padding]
    (tmp_path / "f").write_bytes("".join(f"{line}\r\n" for line in lines).encode())
    found = Scanner(pattern, flags, context=0).scan([str(tmp_path / "f")], wanted=1000)
    expected = [(n, line) for n, line in enumerate(lines, 1) if re.search(pattern, line, flags)]
    assert [(number, text) for _, number, text, _, _ in found] == expected


def test_the_clues_of_a_pattern_are_its_required_strings():
    assert find_clues(r"def \w+_(first|other)x?", 0) == (
        [["first", "other"], ["def "], ["_"]],
        False,
    )
    assert find_clues("(?i)ToDo", 0) == ([["todo"]], True)


@pytest.mark.parametrize(
    ("pattern", "text", "may_match"),
    [
        ("[0-9a-f]{4}", "12a 34b", False),
        ("[0-9a-f]{4}", "x12ab", True),
        (r"(x\d\d\d)+", "x12 3", False),
        (".{4}", "abc\nabc", False),
        (r"[^\x00-\x7f]", "plain", False),
        ("(?i)[a-k]{3}", "aB\u212a", True),
        ("(?i:[a-c]{3})", "ABC", True),
        (r"\d{3}|x", "x", True),
        (r"(\d{3})?(?!\d{3})", "x", True),
        (r"\d{2}", "\u0661\u0662", True),
    ],
)
def test_text_without_a_required_run_is_ruled_out(pattern, text, may_match):
    assert all(run.may_be_in(text.encode()) for run in find_runs(pattern, 0)) == may_match
    assert bool(re.search(pattern, text)) == may_match


def test_folding_agrees_with_re_on_every_character():
    everything = "".join(map(chr, range(sys.maxunicode + 1)))
    folded = fold(everything)
    assert len(folded) == len(everything)
    for match in re.finditer("[a-z]", everything, re.I):
        assert re.fullmatch(folded[match.start()], match[0], re.I)
        assert folded[match.start()].isascii()
