"""Finds where hunks belong in a text, and applies them."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from ferrum.client.errors import LimitExceededError, PreconditionError
from ferrum.services.coding import lines
from ferrum.services.coding.patch.model import Hunk

# From strict to lenient. Indentation always counts: in many languages it is meaning.
_LIKENESSES: tuple[Callable[[str], str], ...] = (lines.bare, str.rstrip)


def apply_hunks(name: str, content: str, hunks: Sequence[Hunk], deadline: float = math.inf) -> str:
    """The patched text.

    Raises:
        PreconditionError: A hunk hasn't exactly one place.
        LimitExceededError: The search for places went on past `deadline`, of `time.monotonic`.
    """
    target = _Target(content, deadline)
    for number, hunk in enumerate(hunks, 1):
        try:
            target.apply(hunk)
        except _MisfitError as misfit:
            raise PreconditionError(
                f"nothing was changed, because hunk {number} of {name} {misfit}"
            ) from None
    return target.result()


class _MisfitError(Exception):
    """Completes a sentence that begins with the hunk."""


class _Target:
    """Every hunk is placed in the original lines, so their order doesn't matter."""

    def __init__(self, content: str, deadline: float) -> None:
        self._deadline = deadline
        self._lines = lines.split_lines(content)
        self._views = [[like(line) for line in self._lines] for like in _LIKENESSES]
        self._usual_end = lines.usual_end(content)
        self._ends_with_newline = content.endswith("\n") or not content
        self._removed: set[int] = set()
        self._added: dict[int, list[str]] = {}
        # Where the previous hunk ended, and by how much its line number was wrong.
        self._reached = 0
        self._drift = 0

    def apply(self, hunk: Hunk) -> None:
        self._tick()
        old, new = hunk.side("-"), hunk.side("+")
        start = self._place(hunk, old) if old else self._place_without_context(hunk)
        self._reached = start + len(old)
        if hunk.start is not None:
            self._drift = start - hunk.start
        # A patch that has the file's line ends right is believed about those of its new lines.
        exact = self._lines[start : self._reached] == old and (
            any(map(lines.line_end, old)) or len(old) == len(self._lines)
        )
        added = defaultdict(list)
        at = start
        for sign, text in hunk.lines:
            if sign == "+":
                added[at].append(text if exact else lines.bare(text) + self._end_near(at))
                continue
            if sign == "-":
                if at in self._removed:
                    raise _MisfitError(f"changes line {at + 1}, as an earlier hunk does")
                self._removed.add(at)
            at += 1
        if clashes := added.keys() & self._added.keys():
            raise _MisfitError(f"adds text at line {min(clashes) + 1}, as an earlier hunk does")
        self._added.update(added)
        old_unended, new_unended = (bool(s) and not s[-1].endswith("\n") for s in (old, new))
        if self._reached == len(self._lines) and old_unended != new_unended:
            self._ends_with_newline = old_unended

    def result(self) -> str:
        kept: list[str] = []
        for at, line in enumerate(self._lines):
            kept += self._added.get(at, ())
            if at not in self._removed:
                kept.append(line)
        kept += self._added.get(len(self._lines), ())
        ended = [line if line.endswith("\n") else line + self._usual_end for line in kept]
        if kept and not self._ends_with_newline:
            ended[-1] = lines.bare(kept[-1])
        return "".join(ended)

    def _place(self, hunk: Hunk, old: list[str]) -> int:
        starts = self._occurrences(old)
        if not starts:
            nearest = lines.describe_nearest(self._views[0], [lines.bare(line) for line in old])
            raise _MisfitError(f"doesn't match the file. {nearest}")
        if hunk.start is not None and (numbered := hunk.start + self._drift) in starts:
            self._check_heading(hunk, numbered, starts)
            return numbered
        fitting = starts
        if blocks := self._blocks(hunk.headings):
            within = _inside(starts, blocks)
            # Beside line numbers, a heading is only the diff program's guess at the function.
            if hunk.start is None and starts[-1] + len(old) <= blocks[0].start:
                raise _MisfitError(f"matches nothing after `{hunk.headings[-1]}`")
            fitting = within or starts
        if hunk.at_end or not old[-1].endswith("\n"):
            fitting = [at for at in fitting if at + len(old) == len(self._lines)] or fitting
        fitting = [start for start in fitting if start >= self._reached] or fitting
        if len(fitting) > 1:
            numbers = lines.list_numbers([start + 1 for start in fitting])
            raise _MisfitError(
                f"fits in {len(fitting)} places (lines {numbers}); give it more lines of context"
            )
        return fitting[0]

    def _check_heading(self, hunk: Hunk, numbered: int, starts: list[int]) -> None:
        """Diff programs name the last heading above a hunk, so another must be the writer's."""
        blocks = self._blocks(hunk.headings)
        inside = _inside(starts, blocks)
        above = [n for n in range(numbered) if self._lines[n][:1].isidentifier()][-1:]
        if inside and numbered not in inside and not any(b.start in above for b in blocks):
            raise _MisfitError(
                f"fits at line {numbered + 1}, as its number says, and at line {inside[0] + 1}, as "
                "its heading says; give it more lines of context"
            )

    def _place_without_context(self, hunk: Hunk) -> int:
        if hunk.at_end or not self._lines:
            return len(self._lines)
        if hunk.start is not None and 0 <= hunk.start + self._drift <= len(self._lines):
            return hunk.start + self._drift
        if hunk.start is None and len(blocks := self._blocks(hunk.headings)) == 1:
            return blocks[0].start + 1
        raise _MisfitError("doesn't say where it goes; give it some lines of context")

    def _occurrences(self, old: list[str]) -> list[int]:
        for like, view in zip(_LIKENESSES, self._views, strict=True):
            wanted = [like(line) for line in old]
            starts = []
            for at in [at for at, line in enumerate(view) if line == wanted[0]]:
                self._tick()
                if view[at : at + len(wanted)] == wanted:
                    starts.append(at)
            if starts:
                return starts
        return []

    def _blocks(self, headings: list[str]) -> list[range]:
        """The indented blocks that the headings open, each inside the one before."""
        blocks = [range(len(self._lines))] if headings else []
        for heading in headings:
            blocks = [
                self._block_at(at)
                for at in _covered(blocks)
                if self._lines[at].lstrip().startswith(heading)
            ]
        return blocks

    def _block_at(self, start: int) -> range:
        self._tick()
        depth = _depth(self._lines[start])
        for at in range(start + 1, len(self._lines)):
            line = self._lines[at]
            # A bracket at the heading's own depth belongs to it.
            if line.strip() and _depth(line) <= depth and line.lstrip()[0] not in "{})]":
                return range(start, at)
        return range(start, len(self._lines))

    def _end_near(self, at: int) -> str:
        neighbour = self._lines[max(0, at - 1)] if self._lines else ""
        return lines.line_end(neighbour) or self._usual_end

    def _tick(self) -> None:
        if time.monotonic() > self._deadline:
            raise LimitExceededError(
                "nothing was changed, because finding the hunks' places took too long; "
                "split the patch, and begin each hunk with a line that is rare in its file"
            )


def _covered(blocks: list[range]) -> Iterator[int]:
    """Each line once, though blocks may be inside each other. They are in order of start."""
    reached = 0
    for block in blocks:
        yield from range(max(reached, block.start), block.stop)
        reached = max(reached, block.stop)


def _inside(starts: list[int], blocks: list[range]) -> list[int]:
    return sorted(set(starts).intersection(_covered(blocks)))


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())
