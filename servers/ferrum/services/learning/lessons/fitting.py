"""Which lessons fit a task. It takes no model, so it costs a run nothing."""

import math
import re
from functools import lru_cache
from pathlib import PurePosixPath

from ferrum.api.learning.v1 import lessons_pb2 as pb
from ferrum.engines.retrieval.words import Queries
from ferrum.services.learning.lessons.shelf import PERSON, Shelf

_LIMIT = 3
_MAX_ORDERS = 20
_FITS = 0.3
_SAME_FILE = _SAME_DOMAIN = 0.5
_SAME_FOLDER = 0.2
_ACTIVE = 0.1
_PATH = re.compile(r"(?<![\w./-])[\w./-]{1,200}\.[A-Za-z]\w*")
_COMMON = """
add always assert bug check code ensure file find fix function given implement make must never new
project py python return sure test use write
"""


def recall(shelf: Shelf, task: pb.RecallLessonsRequest) -> list[pb.Lesson]:
    if task.ids:
        return list(map(shelf.get, task.ids))
    usable = [
        lesson
        for lesson in shelf.lessons.values()
        if lesson.state != pb.LESSON_STATE_RETIRED
        if lesson.kind == pb.LESSON_KIND_RULE or not task.rules_only
    ]
    paths = {*task.paths, *_PATH.findall(task.task)}
    words = _subject(task.task[:4000])
    fits = {lesson.id: _fit(lesson, words, paths, task.domain) for lesson in usable}
    usable.sort(key=lambda one: -fits[one.id] - _ACTIVE * (one.state == pb.LESSON_STATE_ACTIVE))
    fitting = [lesson for lesson in usable if fits[lesson.id] >= _FITS][: task.limit or _LIMIT]
    if task.irrelevant:
        return [lesson for lesson in usable if fits[lesson.id] < _FITS][: len(fitting)]
    if task.limit:
        return fitting
    # What a person has written for every task never has to compete for a place.
    orders = (one for one in usable if one.author == PERSON and one.scope.everywhere)
    return fitting + [one for one in orders if one not in fitting][:_MAX_ORDERS]


def _fit(lesson: pb.Lesson, words: frozenset[str], paths: set[str], domain: str) -> float:
    scope = lesson.scope
    own, given = ({*map(PurePosixPath, some)} for some in (scope.paths, paths))
    folders = {path.parent for path in own} & {path.parent for path in given}
    return (
        max(likeness(words, these) for these in (terms(lesson.text), *map(_subject, scope.tasks)))
        + _SAME_FILE * bool(own & given)
        + _SAME_FOLDER * any(folder.name for folder in folders)
        + _SAME_DOMAIN * (domain.casefold() in map(str.casefold, scope.domains))
        + _FITS * scope.everywhere
    )


def _subject(task: str) -> frozenset[str]:
    """Where work is done counts only for a lesson whose scope has that place."""
    return terms(_PATH.sub(" ", task))


def likeness(these: frozenset[str], those: frozenset[str]) -> float:
    return len(these & those) / (math.sqrt(len(these) * len(those)) or 1)


@lru_cache(maxsize=8192)
def terms(text: str) -> frozenset[str]:
    """The stems of its words, less those that any task or piece of advice has."""
    stems = frozenset(Queries().terms(text))
    return stems if text is _COMMON else stems - terms(_COMMON)
