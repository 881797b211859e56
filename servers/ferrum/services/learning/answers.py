"""The calls about lessons that take more than a look at the shelf."""

from functools import partial

from ferrum.api.learning.v1 import lessons_pb2 as pb
from ferrum.client import InvalidArgumentError, NotFoundError
from ferrum.services.learning import episodes
from ferrum.services.learning.dreaming.patterns import title_of
from ferrum.services.learning.dreaming.stumbles import stumbles_in
from ferrum.services.learning.lessons import standing
from ferrum.services.learning.lessons.library import Library
from ferrum.services.learning.lessons.shelf import Shelf, number_of
from ferrum.services.learning.traces import Redactor

_PAGE = 20
_STATES = {
    pb.DECISION_APPROVE: (pb.LESSON_STATE_ACTIVE, "approved"),
    pb.DECISION_RETIRE: (pb.LESSON_STATE_RETIRED, "retired by a person"),
}


def page(library: Library, request: pb.ListLessonsRequest, shelf: Shelf) -> pb.ListLessonsResponse:
    if not (after := request.page_token or "0").isascii() or not after.isdigit():
        raise InvalidArgumentError("the page token isn't one that was given", field="page_token")
    left = [
        lesson
        for lesson in shelf.lessons.values()
        if number_of(lesson) > int(after) and request.state in (lesson.state, 0)
    ]
    shown, journal = left[: request.limit or _PAGE], library.journal(shelf)
    return pb.ListLessonsResponse(
        lessons=shown,
        next_page_token=str(number_of(shown[-1])) if len(left) > len(shown) else "",
        journal=str(journal) if shelf.lessons or shelf.dream else "",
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
    if request.decision == pb.DECISION_FORGET:
        await library.forget(await library.visit(lambda shelf: shelf.get(request.id)))
    return await library.visit(partial(_decide, request))


def _decide(request: pb.DecideLessonRequest, shelf: Shelf) -> pb.Lesson:
    lesson = shelf.get(request.id)
    if request.decision == pb.DECISION_FORGET:
        shelf.erase(lesson)
        shelf.delete("editions")
    elif request.decision == pb.DECISION_ROLLBACK:
        standing.roll_back(shelf, lesson)
    else:
        standing.decide(shelf, lesson, *_STATES[request.decision])
    return lesson
