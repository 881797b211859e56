"""Debian 12 has Python 3.11.2, where `(?:...)*+` keeps what a failed last round has read.

An atomic group, `(?>...)*+`, means the same and gives it back.
"""

import re

from tests.support import PROJECT

POSSESSIVE = re.compile(r"\)(?:[*+?]|\{+[0-9,]+\}+)\+")


def faulty_groups(line):
    plain = re.sub(r"\[[^\]]*\]", "", re.sub(r"\\.", "", line))
    opened = []
    for at, character in enumerate(plain):
        if character == "(":
            opened.append(at)
        elif character == ")" and opened:
            group = plain[opened.pop() : at + 1]
            if POSSESSIVE.match(plain, at) and not group.startswith("(?>"):
                yield group


def test_a_group_that_is_repeated_possessively_is_atomic():
    assert list(faulty_groups("(?:ab)*+ (?>cd)*+ (e)*")) == ["(?:ab)"]
    files = [*PROJECT.glob("servers/**/*.py"), *PROJECT.glob("servers/**/*.lark")]
    lines = (line for file in files for line in file.read_text().splitlines())
    assert [line for line in lines if POSSESSIVE.search(line) and any(faulty_groups(line))] == []
