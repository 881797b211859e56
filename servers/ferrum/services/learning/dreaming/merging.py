"""Puts what a dream found on the shelf, where it may be already."""

import re
from collections.abc import Iterable, MutableSequence

from ferrum.api.learning.v1 import lessons_pb2 as pb
from ferrum.services.learning.lessons.fitting import likeness, terms
from ferrum.services.learning.lessons.shelf import PERSON, Shelf

_DUPLICATE = 0.8
_TELLING = re.compile(r"\d|^(not|never|no)$|n't$")
_MAX_EPISODES = 20
_MAX_OF_A_SCOPE = 8


def may_be_reworded(lesson: pb.Lesson) -> bool:
    """One that is doing well stays as it is, and so does whatever a person has touched."""
    untouched = lesson.author != PERSON and not lesson.decided
    return untouched and lesson.state == pb.LESSON_STATE_TRIAL and lesson.helpful <= lesson.harmful


def shelve(shelf: Shelf, signature: str, found: pb.Lesson, report: pb.DreamReport) -> None:
    """`found` may have no text, and then only adds its episodes to a lesson that is there."""
    reason = f"worded by {found.author}" if found.author else "found by a dream"
    if not (lesson := shelf.about(signature) or _duplicate(shelf, found)):
        if found.text:
            _widen(found, pb.Lesson())  # which cuts its lists to their limits
            shelf.add(found, reason)
            shelf.tie(found, signature)
            report.added.append(found)
        return
    before = lesson.SerializeToString()
    differs = likeness(terms(found.text), terms(lesson.text)) < _DUPLICATE
    if reworded := bool(found.author and differs and may_be_reworded(lesson)):
        lesson.text, lesson.author = found.text, found.author
        lesson.helpful = lesson.harmful = 0
    _widen(lesson, found)
    shelf.tie(lesson, signature)
    if lesson.SerializeToString() != before:
        shelf.save(lesson, reason if reworded else "")
        reported = [one for one in (*report.added, *report.merged) if one.id == lesson.id]
        (reported[0] if reported else report.merged.add()).CopyFrom(lesson)


def _duplicate(shelf: Shelf, found: pb.Lesson) -> pb.Lesson | None:
    """Retired lessons count too, or they would be learned again."""
    words = terms(found.text)
    alike = (one for one in shelf.lessons.values() if one.kind == found.kind)
    alike = (one for one in alike if likeness(words, terms(one.text)) >= _DUPLICATE)
    return next((one for one in alike if _agree(found.text, one.text)), None)


def _agree(a: str, b: str) -> bool:
    """The same words may say the opposite, as in “not npm, but pnpm”, or differ in a number."""
    these, those = (re.findall(r"[\w']+", text.lower()) for text in (a, b))
    swapped = any(x != y and x in those and y in these for x, y in zip(these, those, strict=False))
    telling = [[w for w in words if _TELLING.search(w)] for words in (these, those)]
    return telling[0] == telling[1] and not (swapped and len(these) == len(those))


def _widen(lesson: pb.Lesson, found: pb.Lesson) -> None:
    _unite(lesson.episodes, found.episodes, slice(-_MAX_EPISODES, None))
    for part in ("tasks", "paths", "domains"):
        _unite(getattr(lesson.scope, part), getattr(found.scope, part), slice(_MAX_OF_A_SCOPE))
    lesson.scope.everywhere |= found.scope.everywhere
    if lesson.author != PERSON and not lesson.decided:
        lesson.example = lesson.example or found.example
        lesson.failure = lesson.failure or found.failure


def _unite(these: MutableSequence[str], those: Iterable[str], kept: slice) -> None:
    these[:] = [*dict.fromkeys([*these, *those])][kept]
