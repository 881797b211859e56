"""DREAMS.md: a shelf as people read it, and what their edits of it mean.

Each edition carries its number. An edit is compared with the edition that it began from, so saving
a file that was opened before the last dream retires none of that dream's lessons.
"""

import re
import shutil
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import groupby
from pathlib import Path

from ferrum.api.learning.v1 import lessons_pb2 as pb
from ferrum.client import LimitExceededError
from ferrum.core.text import read_document
from ferrum.services.learning.lessons import standing
from ferrum.services.learning.lessons.screening import MAX_TEXT
from ferrum.services.learning.lessons.shelf import PERSON, Shelf
from ferrum.services.learning.lessons.wording import code, escaped, kind_of, unescaped

_KEPT_EDITIONS = 50
_SECTIONS = {
    "Active": pb.LESSON_STATE_ACTIVE,
    "On trial": pb.LESSON_STATE_TRIAL,
    "Retired": pb.LESSON_STATE_RETIRED,
}
_DREAM, _NOTES = "The last dream", "Your notes"
_HOW = (
    "Reword a lesson, move it to another section, delete it to retire it, or add your own as a "
    "bullet. Anything else that you write is kept under the last heading."
)
_EDITION = re.compile(r"<!-- edition (\d{1,18}) -->")
_FINDING = re.compile(r"(?m)^- In \d+ episodes: .*")
_LINE = re.compile(r"(?m)^(?: *(```|~~~)[^`\n]*\n(?:(?!- \*\*L\d).*\n)*? *\1)?.*")
"""Fenced code counts as one, so that its comments are no headings. It holds no lesson."""
_HEADING = re.compile(r"#{1,6}\s+(.*?)[\s#:]*")
_BULLET = re.compile(r" {0,3}(?:[-*+•]|\d+[.)])\s+(?:[*_]*(?i:L)(\d+)[:.]?[*_]*[:.]?\s+)?(.*)")


@dataclass
class _Entry:
    id: str
    state: pb.LessonState.ValueType
    """Unspecified under a heading of a person's own, which changes no state."""
    text: str


@dataclass
class _Page:
    entries: list[_Entry] = field(default_factory=list)
    notes: str = ""
    others: list[str] = field(default_factory=list)


class Journal:
    def __init__(self, shelf: Shelf, file: Path) -> None:
        self._shelf = shelf
        self._file = file
        self._as_written = file.with_name(".as-written")
        self._editions = {row.number: row.text for row in shelf.rows("editions")}
        self._latest = max(self._editions, default=0)
        self._found = ""

    def take_edits(self) -> None:
        """A file that is missing or empty says nothing. One that can't be read raises an error."""
        self._found = text = read_document(self._file) if self._file.exists() else ""
        marked = _EDITION.search(text)
        base = self._edition(int(marked[1])) if marked else None
        if text.strip() and text != base:
            before = _read(base or self._editions.get(self._latest, ""))
            after = _read(text, {entry.id for entry in before.entries})
            self._apply(before, after, may_remove=base is not None)

    def write(self) -> None:
        shelf = self._shelf
        if not (shelf.lessons or shelf.dream or self._found):
            return
        if (text := _page(shelf, self._latest)) != self._editions.get(self._latest):
            self._latest += 1
            text = _page(shelf, self._latest)
            shelf.insert("editions", number=self._latest, text=text)
            shelf.delete("editions", number=self._latest - _KEPT_EDITIONS)
        if text != self._found:
            self._file.parent.mkdir(exist_ok=True)
            draft = self._file.with_suffix(".draft")
            draft.write_text(text, encoding="utf-8")
            shutil.copyfile(draft, self._as_written)
            draft.replace(self._file)

    def _edition(self, number: int) -> str | None:
        """Other nodes may have written so many editions since that this one's is no longer kept."""
        own = self._as_written.read_text("utf-8", "replace") if self._as_written.exists() else ""
        return own if f"<!-- edition {number} -->" in own else self._editions.get(number)

    def _apply(self, before: _Page, after: _Page, *, may_remove: bool) -> None:
        shelf, old = self._shelf, {entry.id: entry for entry in before.entries}
        _tell_copies_apart(after.entries, old)
        kept = {self._take(entry, old) for entry in after.entries}
        for id in (old.keys() & shelf.lessons.keys()) - kept if may_remove else ():
            retired = pb.LESSON_STATE_RETIRED
            standing.decide(shelf, shelf.lessons[id], retired, "deleted from DREAMS.md")
        notes, passages = shelf.notes, _strays(before, after)
        if after.notes != before.notes:
            unseen = _added(before.notes if may_remove else after.notes, shelf.notes)
            notes, passages = after.notes, [*unseen, *passages]
        for passage in (one.strip("\n") for one in passages):
            if passage and f"\n{passage}\n" not in f"\n{notes}\n":
                notes = f"{notes}\n\n{passage}".lstrip("\n")
        shelf.set(notes=notes)

    def _take(self, entry: _Entry, old: dict[str, _Entry]) -> str:
        """Returns the id of the lesson that the entry stands for."""
        shelf = self._shelf
        text = unescaped(entry.text)
        was = old.get(entry.id)
        if was and (entry == was or entry.id not in shelf.lessons):
            return entry.id
        if len(text) > 4 * MAX_TEXT:
            raise LimitExceededError(
                f"{self._file} has a lesson of over {4 * MAX_TEXT:,} characters; shorten the one "
                f"that begins {text[:40]!r}"
            )
        same = (lesson for lesson in shelf.lessons.values() if lesson.text == text)
        if not (lesson := shelf.lessons.get(entry.id) or next(same, None)):
            lesson = pb.Lesson(kind=pb.LESSON_KIND_RULE, text=text, author=PERSON)
            lesson.state = entry.state or pb.LESSON_STATE_TRIAL
            lesson.decided = lesson.state != pb.LESSON_STATE_TRIAL
            lesson.scope.everywhere = True
            shelf.add(lesson, "written in DREAMS.md")
            return lesson.id
        if text != lesson.text and not (was and was.text == entry.text):
            lesson.text, lesson.example, lesson.failure, lesson.author = text, "", "", PERSON
            shelf.save(lesson, "reworded in DREAMS.md")
        if entry.state and entry.state != (was.state if was else lesson.state):
            standing.decide(shelf, lesson, entry.state, "moved in DREAMS.md")
        return lesson.id


def blot_out(shelf: Shelf, lesson: pb.Lesson) -> None:
    """Only its id stays in the editions, so that saving an old copy doesn't bring it back."""
    for edition in shelf.rows("editions"):
        text = re.sub(rf"(?m)^(- \*\*{lesson.id}\*\*) .*", r"\1 Forgotten.", edition.text)
        # An earlier dream may quote the failure or the correction that it came from.
        text = _FINDING.sub(lambda line: line[0] if line[0] in shelf.dream else "", text)
        if text != edition.text:
            shelf.update("editions", {"number": edition.number}, text=text)


def _tell_copies_apart(entries: list[_Entry], old: dict[str, _Entry]) -> None:
    """A line that was copied and then reworded is a new lesson, though it kept the id."""
    texts = {one.id: one.text for one in entries if one.id in old and one.text == old[one.id].text}
    for entry in entries:
        if texts.setdefault(entry.id, entry.text) != entry.text:
            entry.id = ""


def _strays(before: _Page, after: _Page) -> list[str]:
    """The passages that a person wrote outside the lessons and the notes."""
    known = {tuple(line.split()) for line in before.others if line}
    runs = groupby(after.others, lambda line: tuple(line.split()) in known)
    return ["\n".join(lines) for is_known, lines in runs if not is_known]


def _added(old: str, new: str) -> list[str]:
    lines = new.split("\n")
    changes = SequenceMatcher(None, old.split("\n"), lines).get_opcodes()
    return ["\n".join(lines[start:end]) for kind, _, _, start, end in changes if kind != "equal"]


def _read(text: str, ids: Container[str] = ()) -> _Page:
    """An id that isn't in bold counts only if it is among `ids`."""
    page, lines = _Page(), (line[0] for line in _LINE.finditer(text))
    states = {name.lower(): state for name, state in _SECTIONS.items()}
    state, entry = None, None
    marked = set(re.findall(r"\*\*(L\d+)\*\*", text))
    for line in map(str.rstrip, lines):
        heading = _HEADING.fullmatch(line)
        title = " ".join(heading[1].lower().split()) if heading else ""
        bullet = None if entry and line.startswith("  ") else _BULLET.fullmatch(line)
        if title == _NOTES.lower():
            page.notes = "\n".join(lines).rstrip().lstrip("\n")
        elif (name := _section(title)) or title == _DREAM.lower():
            state, entry = states.get(name), None
        elif re.match(r"##?\s", line) and title != "dreams":
            state, entry = pb.LESSON_STATE_UNSPECIFIED, None
            page.others.append(line)
        elif bullet and (state or (state is not None and f"**L{bullet[1]}**" in line)):
            id = f"L{bullet[1]}" if bullet[1] else ""
            words = bullet[2]
            if id and f"**{id}**" not in line and (id in marked or id not in ids):
                # As in “L1 caches are small”.
                id, words = "", line.split(maxsplit=1)[1]
            page.entries.append(entry := _Entry(id, state, words))
        elif entry and line.strip() and not (heading or line.lstrip().startswith(">")):
            entry.text += f" {' '.join(map(str.strip, line.splitlines()))}"
        else:
            entry = None
            page.others.append(_EDITION.sub("", line))
    return page


def _section(title: str) -> str:
    """A heading may have been added to, as in “Retired (don't use)”."""
    return next((name for name in map(str.lower, _SECTIONS) if title.startswith(name)), "")


def _page(shelf: Shelf, edition: int) -> str:
    return "\n\n".join(filter(None, _blocks(shelf, edition))) + "\n"


def _blocks(shelf: Shelf, edition: int) -> Iterator[str]:
    yield from ("# Dreams", f"<!-- edition {edition} -->", _HOW)
    for title, state in _SECTIONS.items():
        yield f"## {title}"
        yield "\n".join(_entry(one) for one in shelf.lessons.values() if one.state == state)
    yield from (f"## {_DREAM}", shelf.dream, f"## {_NOTES}", shelf.notes)


def _entry(lesson: pb.Lesson) -> str:
    scope = lesson.scope
    fits = [*map(code, (*scope.paths, *scope.domains))] or ["tasks like its own"]
    return (
        f"- **{lesson.id}** {escaped(lesson.text)}\n"
        f"  > A {kind_of(lesson)} for {'every task' if scope.everywhere else ', '.join(fits)}. "
        f"Episodes: {len(lesson.episodes)}. Helpful: {lesson.helpful}. Harmful: {lesson.harmful}."
    )
