"""Reads unified diffs, git diffs and the `*** Begin Patch` form.

Prose, code fences and wrong counts are passed over. A line that might be a change never is.
"""

import re

from ferrum.client.errors import InvalidArgumentError
from ferrum.services.coding.lines import BOM
from ferrum.services.coding.patch import names
from ferrum.services.coding.patch.model import FilePatch, Hunk

_FIRST_HEADER = re.compile(r"^([ \t]*)(diff --git |--- \S|\*\*\* [A-Z]).*", re.MULTILINE)
_ACTION = re.compile(r"\*\*\* (Add|Delete|Update) File: *+(.+)")
_ANY_ACTION = re.compile(r"\*\*\* \w+ (file|to):", re.IGNORECASE)
_RANGES = re.compile(r"@@+ *-(\d{1,9})(?:,(\d{1,9}))? +\+\d+(?:,(\d{1,9}))? *(?:@@+|$)(.*)")
_GIT_FACT = re.compile(
    r"((?:old|new|new file|deleted file) mode|(?:rename|copy) (?:from|to)|index"
    r"|(?:dis)?similarity index|Binary files|GIT binary) (.*)"
)
_CHANGE = re.compile(r"\+|-(?!-|$| \S)")  # but not a rule or an item of a list
_SENTENCE = re.compile(r"([*#]+ ?)?[A-Z][\w\s,'`-]*[.:]\**")
_COMMIT = re.compile(r"commit [0-9a-f]{40}")  # as `git log` and `git show` begin each
_LINK_MODE, _SUBMODULE_MODE = "120000", "160000"
_MARKERS = ("*** Begin Patch", "*** End Patch", "*** End of File")
_FENCES = ("```", "~~~")
_UNSIGNED = "is new text but has no `+`; begin each new line with `+`"


def parse(text: str) -> list[FilePatch]:
    """The patch's files, in order. Raises InvalidArgumentError if it can't be understood."""
    lines = _split(text)
    markers = {line.strip() for line in lines if line.startswith(_MARKERS)}
    if "*** Begin Patch" in markers and "*** End Patch" not in markers:
        raise InvalidArgumentError(
            "the patch has no `*** End Patch`, so it may have been cut off", field="patch"
        )
    patches = _Parser(lines).files()
    if not patches:
        raise InvalidArgumentError(
            "the patch names no file; begin each file's part with `--- a/PATH` and `+++ b/PATH`, "
            "or with `*** Update File: PATH`",
            field="patch",
        )
    return patches


def _split(text: str) -> list[str]:
    """The lines, less the indentation and the CRs that the patch as a whole has picked up."""
    text = text.removeprefix(BOM)
    lines = text.removesuffix("\n").split("\n")
    if not (header := _FIRST_HEADER.search(text)):
        return lines
    end = "\r" if header[0].endswith("\r") else ""
    return [line.removeprefix(header[1]).removesuffix(end) for line in lines]


class _Parser:
    def __init__(self, lines: list[str]) -> None:
        self._lines = lines
        self._at = 0
        self._fenced = False
        # Blank lines from here on are padding, unless a hunk's counts take them in.
        self._padding = max((n for n, line in enumerate(lines, 1) if line.strip()), default=0)
        self._last_marker = max(
            (at for at, line in enumerate(lines) if line.startswith(_MARKERS)), default=-1
        )

    def files(self) -> list[FilePatch]:
        patches = []
        in_mail = False
        while self._at < len(self._lines):
            line = self._line()
            # In a series, the next commit's message comes between a signature and a diff.
            in_mail = self._is_signature(self._at) or (in_mail and not line.startswith("diff "))
            if line.startswith("diff --git "):
                patches.append(self._git_file())
            elif action := _ACTION.fullmatch(line):
                patches.append(self._envelope_file(action[1], action[2].rstrip()))
            elif _ANY_ACTION.match(line):
                raise self._error(
                    "is not understood; use `*** Add File:`, `*** Delete File:`, or "
                    "`*** Update File:` with any `*** Move to:` on the next line"
                )
            elif self._is_name_pair(self._at):
                patches.append(self._plain_file())
            elif line.startswith(("@@", "diff --cc")) or (
                patches and not in_mail and _CHANGE.match(line)
            ):
                raise self._error("belongs to no file; put a `---` and a `+++` line before it")
            elif line.startswith("Binary files "):
                raise self._error("is about a binary file, which a patch can't change")
            else:
                self._fenced ^= line.startswith(_FENCES)
                self._at += 1
        return patches

    def _git_file(self) -> FilePatch:
        pair: tuple[str | None, str | None] = names.git_names(self._take()[len("diff --git ") :])
        facts = {}
        while fact := _GIT_FACT.fullmatch(self._line()):
            facts[fact[1]] = fact[2]
            self._at += 1
        if self._is_name_pair(self._at):
            pair = self._name_pair()
        old, new, _ = names.without_prefixes(*pair)
        for verb in ("rename", "copy"):
            if f"{verb} from" in facts and f"{verb} to" in facts:
                old, new = names.unquote(facts[f"{verb} from"]), names.unquote(facts[f"{verb} to"])
        patch = FilePatch(
            None if "new file mode" in facts else old,
            None if "deleted file mode" in facts else new,
            moved=True,
            copied="copy from" in facts,
        )
        if patch.new and ("Binary files" in facts or "GIT binary" in facts):
            raise InvalidArgumentError(
                f"{patch.new} is a binary file, which a patch can't change", field="patch"
            )
        modes = {fact.rpartition(" ")[2] for fact in facts.values()}
        if modes & {_LINK_MODE, _SUBMODULE_MODE}:
            raise InvalidArgumentError(
                f"{new or old} is a symbolic link or a submodule, which a patch can't change",
                field="patch",
            )
        if mode := facts.get("new mode") or facts.get("new file mode"):
            patch.executable = mode.strip() == "100755"
        patch.hunks = self._hunks(is_new=patch.old is None, from_git="index" in facts)
        return patch

    def _plain_file(self) -> FilePatch:
        undated = [self._line_at(self._at + n)[4:].partition("\t")[0] for n in (0, 1)]
        old, new, prefixed = names.without_prefixes(*self._name_pair())
        patch = FilePatch(old, new, self._hunks(is_new=old is None), moved=prefixed)
        if not prefixed and not (old and new):
            patch.absent = names.header_name(undated[1 if old else 0])
        return patch

    def _envelope_file(self, action: str, path: str) -> FilePatch:
        self._at += 1
        patch = FilePatch(None if action == "Add" else path, None if action == "Delete" else path)
        if self._line().startswith("*** Move to:") and action == "Update":
            patch.new, patch.moved = self._take().partition(":")[2].strip(), True
        if self._is_name_pair(self._at) and self._line_at(self._at + 2).startswith("@@"):
            self._at += 2
        patch.hunks = self._hunks(is_new=action == "Add")
        for hunk in patch.hunks:
            # In this form, lines that are added without a place go at the end.
            hunk.at_end |= not (hunk.side("-") or hunk.headings or hunk.start is not None)
        return patch

    def _name_pair(self) -> tuple[str | None, str | None]:
        return names.header_name(self._take()[4:]), names.header_name(self._take()[4:])

    def _hunks(self, *, is_new: bool, from_git: bool = False) -> list[Hunk]:
        hunks = []
        headings: list[str] = []
        while True:
            start = self._at
            hunk = self._hunk(is_new, from_git)
            headings += hunk.headings
            hunk.headings = headings
            if hunk.lines:
                hunks.append(hunk)
                headings = []
            if self._at == start or (hunks and self._prose_follows(self._at)):
                return hunks

    def _hunk(self, is_new: bool, from_git: bool) -> Hunk:
        hunk, end, counts = Hunk(), None, (0, 0)
        if self._line().startswith("@@"):
            header = self._take()
            heading = header.strip("@ .")
            if ranges := _RANGES.match(header):
                old_count, new_count = int(ranges[2] or 1), int(ranges[3] or 1)
                # A range of no lines is numbered by the line before it, any other by its first.
                hunk.start = max(0, int(ranges[1]) - 1) if old_count else int(ranges[1])
                heading, counts = ranges[4].strip(), (old_count, new_count)
                end = self._counted_end(old_count, new_count, from_git)
            hunk.headings = [heading] if heading else []
        counted = end is not None
        end = self._apparent_end() if end is None else end
        while self._at < end:
            if is_new and self._line().strip() and not self._line().startswith(("+", "\\ No ")):
                raise self._error(_UNSIGNED)
            _add_line(hunk, self._take())
        if not counted:
            self._settle_unsigned_text(hunk, is_new, counts)
        following = self._after_blanks(self._at)
        if self._line_at(following).rstrip() == "*** End of File":
            hunk.at_end, self._at = True, following + 1
        elif self._line_at(following).startswith("@@"):
            self._at = following
        return hunk

    def _settle_unsigned_text(self, hunk: Hunk, is_new: bool, counts: tuple[int, int]) -> None:
        """What follows a hunk without a sign is prose, context, or new text that lost its `+`."""
        following = self._after_blanks(self._at)
        if self._is_boundary(following):
            return
        # Prose stands apart from a patch, and outside its fence or envelope.
        is_apart = self._at < following and not self._fenced and self._last_marker < following
        sizes = len(hunk.side("-")), len(hunk.side("+"))
        if is_new or (hunk.lines and not sizes[0]):
            if not is_apart or sizes[1] < counts[1]:
                self._at = following
                raise self._error(_UNSIGNED)
        elif hunk.lines and hunk.lines[-1][0] == "+" and not is_apart and sizes != counts:
            # Only the file can tell context from new text, and the first line is enough for that.
            while self._at <= following:
                _add_line(hunk, self._take())

    def _counted_end(self, old: int, new: int, from_git: bool) -> int | None:
        """Where the hunk ends, if its counts are right."""
        at = self._at
        while at < len(self._lines) and (old > 0 or new > 0 or self._lines[at].startswith("\\")):
            sign = self._lines[at][:1] or " "
            # Only git's own counts are believed over what looks like the next file's header.
            if sign not in " -+\\" or (not from_git and self._is_boundary(at)):
                return None
            if sign in " -":
                old -= 1
            if sign in " +":
                new -= 1
            at += 1
        while not self._lines[at - 1]:
            at -= 1
        ends_here = self._is_boundary(self._after_blanks(at)) or self._prose_follows(at)
        return at if old == new == 0 and ends_here else None

    def _prose_follows(self, at: int) -> bool:
        """After a blank line, a sentence begins prose, in which a list's dashes remove nothing."""
        following = self._after_blanks(at)
        return following > at and bool(_SENTENCE.fullmatch(self._line_at(following)))

    def _apparent_end(self) -> int:
        """Where the hunk ends by the look of its lines. Prose after its last change isn't in it."""
        end = at = self._at
        unbroken = True
        while not self._is_boundary(at):
            sign = self._lines[at][:1]
            if sign in ("-", "+") or (unbroken and sign in (" ", "\\")):
                end, unbroken = at + 1, True
            elif sign:
                unbroken = False
            at += 1
        return min(end, self._padding)

    def _is_boundary(self, at: int) -> bool:
        line = self._line_at(at)
        if self._is_name_pair(at):
            after = self._line_at(at + 2)
            return after.startswith("@@") or self._lines[at + 1].startswith(("+++ b/", "+++ /dev/"))
        return (
            at >= len(self._lines)
            or line.startswith(("@@", "diff --git ", "diff -", "Index: ", *_MARKERS))
            or bool(_ANY_ACTION.match(line) or _COMMIT.match(line))
            or self._is_signature(at)
            or (self._fenced and line.startswith(_FENCES))
        )

    def _is_name_pair(self, at: int) -> bool:
        return [line[:4] for line in self._lines[at : at + 2]] == ["--- ", "+++ "]

    def _is_signature(self, at: int) -> bool:
        """Whether the closing lines of `git format-patch` begin here."""
        return self._line_at(at) == "-- " and bool(re.match(r"\d+\.\d", self._line_at(at + 1)))

    def _after_blanks(self, at: int) -> int:
        while at < len(self._lines) and (at >= self._padding or not self._lines[at]):
            at += 1
        return at

    def _line(self) -> str:
        return self._line_at(self._at)

    def _line_at(self, at: int) -> str:
        return self._lines[at] if at < len(self._lines) else ""

    def _take(self) -> str:
        self._at += 1
        return self._lines[self._at - 1]

    def _error(self, problem: str) -> InvalidArgumentError:
        return InvalidArgumentError(
            f"line {self._at + 1} of the patch, {self._line()[:80]!r}, {problem}", field="patch"
        )


def _add_line(hunk: Hunk, line: str) -> None:
    if line.startswith("\\ No newline") and hunk.lines:
        sign, text = hunk.lines.pop()
        hunk.lines.append((sign, text.removesuffix("\n")))
    elif line[:1] in (" ", "-", "+"):
        hunk.lines.append((line[0], line[1:] + "\n"))
    else:  # context that has lost its leading space
        hunk.lines.append((" ", line + "\n"))
