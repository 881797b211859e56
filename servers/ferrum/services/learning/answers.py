"""Listing lessons, explaining one, and carrying out a person's decision on one."""

from functools import partial

from ferrum.api.learning.v1 import lessons_pb2 as pb
from ferrum.client import NotFoundError
from ferrum.core.paging import Page
from ferrum.services.learning import episodes
from ferrum.services.learning.dreaming.patterns import title_of
from ferrum.services.learning.dreaming.stumbles import stumbles_in
from ferrum.services.learning.lessons import standing
from ferrum.services.learning.lessons.journal import blot_out
from ferrum.services.learning.lessons.library import Library
from ferrum.services.learning.lessons.shelf import Shelf, number_of
from ferrum.services.learning.traces import Redactor

_STATES = {
    pb.DECISION_APPROVE: (pb.LESSON_STATE_ACTIVE, "approved"),
    pb.DECISION_RETIRE: (pb.LESSON_STATE_RETIRED, "retired by a person"),
}


def page(library: Library, request: pb.ListLessonsRequest, shelf: Shelf) -> pb.ListLessonsResponse:
    wanted = Page.of(request)
    left = [
        lesson
        for lesson in shelf.lessons.values()
        if number_of(lesson) > wanted.position
        and request.state in (lesson.state, pb.LESSON_STATE_UNSPECIFIED)
    ]
    shown, token = wanted.cut(left, number_of)
    return pb.ListLessonsResponse(
        lessons=shown,
        next_page_token=token,
        journal=str(library.journal(shelf)) if shelf.lessons or shelf.dream else "",
    )


async def explain(library: Library, id: str, redactor: Redactor) -> pb.ExplainLessonResponse:
    def look(shelf: Shelf) -> tuple[pb.ExplainLessonResponse, list[str]]:
        lesson = shelf.get(id)
        why = pb.ExplainLessonResponse(lesson=lesson, history=standing.history(shelf, lesson))
        why.solved_without, why.failed_without = standing.without(shelf, lesson)
        return why, shelf.rows("lessons", number=number_of(lesson))[0].signatures

    why, signatures = await library.visit(look)
    for episode in why.lesson.episodes:
        evidence = why.evidence.add(episode=episode)
        try:
            item = await episodes.fetch(library.ferrum.memory, episode, **library.where)
        except NotFoundError:
            continue
        trace = episodes.to_trace(item, redactor)
        accounts = [one.account for one in stumbles_in(trace) if one.signature in signatures]
        evidence.account = " ".join([f"“{title_of(trace)}”:", *(accounts or [trace.outcome])])
    return why


async def decide(library: Library, request: pb.DecideLessonRequest) -> pb.Lesson:
    if request.decision != pb.DECISION_FORGET:
        return await library.visit(partial(_decide, request))
    await library.forget(await library.visit(lambda shelf: shelf.get(request.id)))
    forgotten = await library.visit(partial(_decide, request))
    await library.scrub()
    return forgotten


def _decide(request: pb.DecideLessonRequest, shelf: Shelf) -> pb.Lesson:
    lesson = shelf.get(request.id)
    if request.decision == pb.DECISION_FORGET:
        shelf.erase(lesson)
        blot_out(shelf, lesson)
    elif request.decision == pb.DECISION_ROLLBACK:
        standing.roll_back(shelf, lesson)
    else:
        standing.decide(shelf, lesson, *_STATES[request.decision])
    return lesson
