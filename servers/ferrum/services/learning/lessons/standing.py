"""How a lesson's state changes: by the outcomes of its tasks, or by a person's word."""

import math
from collections.abc import Iterator

from ferrum.api.learning.v1 import lessons_pb2 as pb
from ferrum.client import from_json
from ferrum.services.learning.lessons.shelf import Shelf, number_of

_ENOUGH = 3
_BAD_LUCK = 0.15
"""A record that chance gives less often than this is held against the lesson."""


def count(shelf: Shelf, outcome: pb.RecordOutcomeRequest) -> list[pb.Lesson]:
    """Returns the lessons whose state has changed."""
    lessons = {lesson.id: lesson for lesson in map(shelf.get, outcome.lessons)}.values()
    if outcome.request_id:
        if shelf.rows("outcomes", request_id=outcome.request_id):
            return []
        shelf.insert("outcomes", request_id=outcome.request_id)
    shelf.set(solved=shelf.solved + outcome.solved, failed=shelf.failed + (not outcome.solved))
    changed = []
    for lesson in lessons:
        lesson.helpful += outcome.solved
        lesson.harmful += not outcome.solved
        solved, failed = without(shelf, lesson)
        state = _earned(lesson, usual=(solved + 1) / (solved + failed + 2))
        reason = ""
        if state != lesson.state:
            lesson.state = state
            verb = "promoted" if state == pb.LESSON_STATE_ACTIVE else "retired"
            reason = (
                f"{verb}: {lesson.helpful} of {lesson.helpful + lesson.harmful} tasks were solved "
                f"with it, and {solved} of {solved + failed} without"
            )
            changed.append(lesson)
        shelf.save(lesson, reason)
    return changed


def without(shelf: Shelf, lesson: pb.Lesson) -> tuple[int, int]:
    """How many tasks were solved without it, and how many weren't."""
    return shelf.solved - lesson.helpful, shelf.failed - lesson.harmful


def _earned(lesson: pb.Lesson, usual: float) -> pb.LessonState.ValueType:
    """Where most tasks fail anyway, a failure says little against a lesson."""
    tasks = lesson.helpful + lesson.harmful
    if lesson.decided or lesson.state == pb.LESSON_STATE_RETIRED:
        return lesson.state
    if lesson.harmful >= _ENOUGH and _at_most(lesson.helpful, tasks, usual) < _BAD_LUCK:
        return pb.LESSON_STATE_RETIRED
    if lesson.helpful >= _ENOUGH and lesson.helpful >= usual * tasks:
        return pb.LESSON_STATE_ACTIVE
    return lesson.state


def _at_most(successes: int, tries: int, chance: float) -> float:
    """The binomial distribution function, in logarithms so that no long record overflows."""
    return sum(
        math.exp(
            math.lgamma(tries + 1)
            - math.lgamma(k + 1)
            - math.lgamma(tries - k + 1)
            + k * math.log(chance)
            + (tries - k) * math.log1p(-chance)
        )
        for k in range(successes + 1)
    )


def decide(shelf: Shelf, lesson: pb.Lesson, state: pb.LessonState.ValueType, reason: str) -> None:
    """A lesson that a person puts on trial is left to its outcomes again."""
    decided = state != pb.LESSON_STATE_TRIAL
    if (lesson.state, lesson.decided) != (state, decided):
        lesson.state, lesson.decided = state, decided
        shelf.save(lesson, reason)


def roll_back(shelf: Shelf, lesson: pb.Lesson) -> None:
    *earlier, last = (row for row in shelf.revisions(lesson) if not row.undone)
    if not earlier:
        decide(shelf, lesson, pb.LESSON_STATE_RETIRED, "retired, by rolling back its making")
        return
    before = from_json(earlier[-1].lesson, pb.Lesson)
    # What outcomes did, the next one would do again.
    overruled = lesson.state != before.state and not lesson.decided
    lesson.text, lesson.example, lesson.author = before.text, before.example, before.author
    lesson.failure = before.failure
    lesson.state, lesson.decided = before.state, before.decided or overruled
    shelf.update("revisions", {"number": number_of(lesson), "place": last.place}, undone=True)
    shelf.save(lesson)


def history(shelf: Shelf, lesson: pb.Lesson) -> Iterator[pb.LessonRevision]:
    for row in shelf.revisions(lesson):
        then = from_json(row.lesson, pb.Lesson)
        revision = pb.LessonRevision(
            reason=row.reason, text=then.text, state=then.state, undone=row.undone
        )
        revision.changed_at.FromMicroseconds(row.time_us)
        yield revision
