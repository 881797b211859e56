"""Whole programs, model-written and model-labelled, by a model that hadn't seen the analysis.

In pairs/RULE.diff, a line with - is only in the unsafe twin, and one with + only in the safe one.
"""

import re
from collections import defaultdict
from pathlib import Path

from tests.services.review.support import analysed, flaws

ALSO = {"weak-cipher": {"fixed-iv", "short-key"}}


def programs(others_sign):
    found = defaultdict(dict)
    for file in Path(__file__).with_name("pairs").glob("*.diff"):
        _, *parts = re.split(r"(?m)^=== (\d+) (.+)\n", file.read_text())
        for number, name, diff in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
            lines = [line[1:] for line in diff.splitlines() if not line.startswith(others_sign)]
            found[file.stem, number][name] = "\n".join(lines)
    return found


def test_nine_in_ten_unsafe_programs_are_found_and_no_safe_one_is(tmp_path):
    unsafe, safe = programs("+"), programs("-")

    missed = [
        (rule, number)
        for (rule, number), files in unsafe.items()
        if not flaws(analysed(tmp_path, files)) & {rule, *ALSO.get(rule, ())}
    ]
    alarms = [name for name, files in safe.items() if flaws(analysed(tmp_path, files))]

    assert len(unsafe) == len(safe) == 112
    assert len(missed) <= len(unsafe) // 10, missed
    assert not alarms
