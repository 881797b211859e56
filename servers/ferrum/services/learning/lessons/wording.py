"""Lessons as text: for a prompt, for memory, and for an agent's instructions file."""

import re
from collections.abc import Sequence
from textwrap import indent

from ferrum.api.learning.v1 import lessons_pb2 as pb

_OPENING = "Rules learned in this project. The new code must follow those that bear on it:"
_CODE = r"(?<![`\\])(`+)(?!`).+?(?<!`)\1(?!`)"
_MARKUP = re.compile(rf"{_CODE}|([\\<\[])")
_ESCAPE = re.compile(rf"{_CODE}|\\([\\<\[])")


def briefing(lessons: Sequence[pb.Lesson]) -> str:
    items = (_item(one.text + _warning(one), one.example) for one in lessons)
    return "\n".join([_OPENING, *items]) if lessons else ""


def for_memory(lesson: pb.Lesson) -> str:
    """Empty for a lesson that no search should find."""
    if lesson.state == pb.LESSON_STATE_RETIRED:
        return ""
    trial = ", on trial" if lesson.state == pb.LESSON_STATE_TRIAL else ""
    return f"{kind_of(lesson).capitalize()} {lesson.id}{trial}: {lesson.text}"


def kind_of(lesson: pb.Lesson) -> str:
    return "skill" if lesson.kind == pb.LESSON_KIND_SKILL else "lesson"


def exported(lessons: Sequence[pb.Lesson]) -> str:
    items = []
    for lesson in lessons:
        where = f"In {', '.join(map(code, lesson.scope.paths))}: " if lesson.scope.paths else ""
        items.append(_item(where + escaped(lesson.text), lesson.example))
    return "\n".join(["## Lessons from earlier work\n", *items, ""]) if lessons else ""


def code(text: str) -> str:
    ticks = _ticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def fenced(text: str) -> str:
    ticks = _ticks(text, 3)
    return f"{ticks}\n{text}\n{ticks}"


def escaped(text: str) -> str:
    """For Markdown: its code stays code, and nothing else becomes a tag, a link or an image."""
    return _MARKUP.sub(lambda found: "\\" + found[0] if found[2] else found[0], text)


def unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda found: found[2] or found[0], text)


def _warning(lesson: pb.Lesson) -> str:
    """The test's own words often say when a rule applies better than a model's do."""
    return f"\n  A change without that failed: {lesson.failure}" if lesson.failure else ""


def _item(text: str, example: str) -> str:
    shown = indent(f"For example:\n{fenced(example)}", "  ")
    return f"- {text}\n{shown}" if example else f"- {text}"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
