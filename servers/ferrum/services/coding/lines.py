"""Lines and their ends. A line ends at LF or CRLF, as it does for git."""

import difflib
import re
from collections import Counter
from collections.abc import Sequence

BOM = "\ufeff"

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_MAX_COMPARED_LINES = 20_000
_MAX_QUOTED_LINES = 20
_MAX_WIDTH = 200


def split_lines(text: str) -> list[str]:
    """The lines with their ends. `str.splitlines` would also split at a form feed and the like."""
    return _LINE.findall(text)


def line_end(line: str) -> str:
    return "\r\n" if line.endswith("\r\n") else "\n" if line.endswith("\n") else ""


def bare(line: str) -> str:
    return line.removesuffix(line_end(line))


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n")


def usual_end(text: str) -> str:
    """The end that most lines of `text` have."""
    return "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"


def with_ends_of(old: str, new: str, default: str) -> str:
    """`new`, which has LF ends, with the ends that its lines or their neighbours had in `old`."""
    if "\n" not in old:
        return new.replace("\n", default)
    if old.count("\r\n") in (0, old.count("\n")):
        return new.replace("\n", usual_end(old))
    before, after = split_lines(old), split_lines(new)
    ends = [line_end(line) or default for line in before]
    origins = _origins([with_lf(line) for line in before], after)
    return "".join(line.replace("\n", ends[at]) for line, at in zip(after, origins, strict=True))


def describe_nearest(lines: Sequence[str], wanted: Sequence[str]) -> str:
    """A sentence that quotes the part of `lines` most like `wanted`. Neither has line ends."""
    have, want = ([" ".join(line.split()) for line in side] for side in (lines, wanted))
    start = _nearest_start(have, want)
    if start is None:
        return "Nothing in the file is like it; read the file again."
    spacing = have[start : start + len(want)] == want
    pairs = enumerate(zip(lines[start:], wanted, strict=False))
    first_difference = next((at for at, (line, other) in pairs if line != other), 0)
    first = start + max(0, first_difference - _MAX_QUOTED_LINES // 2)
    quoted = lines[first : min(start + len(want), first + _MAX_QUOTED_LINES)]
    return (
        f"The nearest text{', which differs only in whitespace,' if spacing else ''} "
        f"is at line {first + 1}:\n" + "\n".join(line[:_MAX_WIDTH] for line in quoted)
    )


def list_numbers(numbers: Sequence[int]) -> str:
    """The first few line numbers, for a message."""
    return ", ".join(map(str, numbers[:10])) + (", ..." if len(numbers) > 10 else "")


def _origins(before: list[str], after: list[str]) -> list[int]:
    """For each line of `after`, the line of `before` that it is, or replaces, or follows."""
    shorter = min(len(before), len(after))
    head = next((at for at in range(shorter) if before[at] != after[at]), shorter)
    room = shorter - head
    tail = next((at for at in range(room) if before[-1 - at] != after[-1 - at]), room)
    middles = before[head : len(before) - tail], after[head : len(after) - tail]
    origins = list(range(head))
    for _, start, end, first, last in difflib.SequenceMatcher(None, *middles).get_opcodes():
        origins += [max(0, head + min(start + at, end - 1)) for at in range(last - first)]
    return origins + list(range(len(before) - tail, len(before)))


def _nearest_start(have: list[str], want: list[str]) -> int | None:
    # Each line that occurs in both votes for a start, with its length as its weight.
    places = {line: at for at, line in enumerate(want) if line}
    votes: Counter[int] = Counter()
    for at, line in enumerate(have):
        if line in places:
            votes[max(0, at - places[line])] += len(line)
    if votes:
        return votes.most_common(1)[0][0]
    longest = max(want, key=len, default="")
    clipped = [line[:_MAX_WIDTH] for line in have[:_MAX_COMPARED_LINES]]
    close = difflib.get_close_matches(longest[:_MAX_WIDTH], set(clipped), n=1, cutoff=0.4)
    return max(0, clipped.index(close[0]) - want.index(longest)) if close and longest else None
