import re
import sys

from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from ferrum.services.coding.search.literals import find_clues, fold
from ferrum.services.coding.search.scanner import Scanner

FORMS = ["{}{}", "{}{}", "({}|{})", "(?:{})?{}", "({})+{}", "(?i:{}){}", "(?-i:{}){}", "(?!{}){}"]
patterns = st.recursive(
    st.sampled_from(["a", "s", "K", "i", "é", "É", ".", "^", "$", r"\s", r"\b", "[as]", r"\n", ""]),
    lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner),
    max_leaves=6,
)


@settings(max_examples=600, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    patterns,
    st.sampled_from([0, re.I]),
    st.lists(st.text("aAsSkKiéÉſİ ", max_size=5)),
    st.sampled_from([[], ["-" * 400] * 9]),  # clues are dense without it and sparse with it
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


def test_folding_agrees_with_re_on_every_character():
    everything = "".join(map(chr, range(sys.maxunicode + 1)))
    folded = fold(everything)
    assert len(folded) == len(everything)
    for match in re.finditer("[a-z]", everything, re.I):
        assert re.fullmatch(folded[match.start()], match[0], re.I)
        assert folded[match.start()].isascii()
