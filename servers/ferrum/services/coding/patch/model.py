"""What a patch says, whichever form it came in."""

from dataclasses import dataclass, field


@dataclass
class Hunk:
    """Neighbouring changes, and the lines around them."""

    lines: list[tuple[str, str]] = field(default_factory=list)
    """Each line's sign (space, `-` or `+`) and its text. Only a file's last line has no end."""
    start: int | None = None
    """How many lines of the old file are said to come before it. A hint, often wrong."""
    headings: list[str] = field(default_factory=list)
    """The lines that open the blocks that it is in, outermost first."""
    at_end: bool = False
    """Whether it is said to reach the end of the file."""

    def side(self, sign: str) -> list[str]:
        """The lines before (`-`) or after (`+`) the change."""
        return [text for mark, text in self.lines if mark in (" ", sign)]


@dataclass
class FilePatch:
    """The changes to one file. A new file has no `old` path, and a deleted one no `new`."""

    old: str | None
    new: str | None
    hunks: list[Hunk] = field(default_factory=list)
    moved: bool = False
    """Whether differing paths mean a rename or copy. In `diff -u a.orig a` they don't."""
    copied: bool = False
    executable: bool | None = None
    absent: str | None = None
    """What `diff -N` calls the missing side, as `old/a` for a new file `new/a`."""
