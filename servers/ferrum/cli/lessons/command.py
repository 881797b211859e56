"""`ferrum lessons`."""

from collections.abc import Awaitable, Callable, Iterator
from functools import wraps
from pathlib import Path
from textwrap import indent
from typing import Any, NamedTuple

import click

from ferrum.api.learning.v1 import lessons_pb2 as pb
from ferrum.cli.common.embeddings import finishing_download
from ferrum.cli.common.formats import when
from ferrum.cli.common.options import json_option, namespace_option, root_option
from ferrum.cli.common.output import show
from ferrum.cli.common.paging import gathered
from ferrum.cli.common.parameters import TEXT
from ferrum.cli.common.places import Where, here, top_of
from ferrum.cli.common.session import Session, with_session
from ferrum.cli.lessons import export as lessons_export
from ferrum.client import Ferrum, to_json

_DECISIONS = {
    "approve": "Make a lesson active, whatever its outcomes.",
    "retire": "Give a lesson to no more tasks, and don't learn it again.",
    "rollback": "Undo a lesson's last change. One that has had none is retired.",
    "forget": "Erase a lesson with its history.",
}


class Call(NamedTuple):
    session: Session
    ferrum: Ferrum
    where: Where
    as_json: bool


def about_lessons(work: Callable[..., Awaitable[int | None]]) -> Callable[..., None]:
    @namespace_option
    @root_option
    @json_option
    @with_session
    @finishing_download
    @wraps(work)
    async def run(
        session: Session, namespace: str, root: str | None, as_json: bool, **arguments: Any
    ) -> int | None:
        async with session.host() as host:
            ferrum = Ferrum(host, session.operator([top_of(root)] if root else here()[0]))
            where = Where(namespace=namespace, workspace="")
            return await work(Call(session, ferrum, where, as_json), **arguments)

    return run


@click.group("lessons")
def command() -> None:
    """See what has been learned here, and decide what stays."""


@command.command("list")
@click.option(
    "--state",
    type=click.Choice(["trial", "active", "retired"], case_sensitive=False),
    help="Only these.",
)
@about_lessons
async def list_(call: Call, state: str | None) -> None:
    """List the lessons and skills, each with the tasks that it helped and didn't."""
    wanted = pb.LessonState.Value(f"LESSON_STATE_{(state or 'unspecified').upper()}")
    page = await gathered(call.ferrum.learning.list_lessons, state=wanted, **call.where)
    lines = [*map(lesson_line, page.lessons), f"To edit them: {page.journal}"]
    show(page, call.as_json, lines if page.lessons else ["There are none; see `ferrum dream`."])


@command.command()
@click.argument("id", type=TEXT)
@about_lessons
async def why(call: Call, id: str) -> None:
    """Show the episodes behind a lesson, its record and its history."""
    reasons = await call.ferrum.learning.explain_lesson(id=id, **call.where)
    show(reasons, call.as_json, _reasons(reasons))


def _add_decision(name: str, help: str) -> None:
    @command.command(name, help=help)
    @click.argument("id", type=TEXT)
    @about_lessons
    async def decide(call: Call, id: str) -> None:
        decision = pb.Decision.Value(f"DECISION_{name.upper()}")
        done = await call.ferrum.learning.decide_lesson(id=id, decision=decision, **call.where)
        line = f"{done.lesson.id} is erased." if name == "forget" else lesson_line(done.lesson)
        show(done, call.as_json, [line])


for _name, _help in _DECISIONS.items():
    _add_decision(_name, _help)


@command.command()
@click.argument("file", required=False, type=click.Path(dir_okay=False, path_type=Path))
@about_lessons
async def export(call: Call, file: Path | None) -> int:
    """Write the active lessons into FILE, such as AGENTS.md or a SKILL.md, or print them.

    Only Ferrum's own section of the file is replaced. Exits 1 if no lesson is active.
    """
    active = await call.ferrum.learning.export_lessons(**call.where)
    lines = active.markdown.splitlines()
    if file and lessons_export.write(file, active.markdown):
        lines = [f"Active lessons in {file}: {active.lessons}."]
    show(active, call.as_json, lines or ["No lesson is active; see `ferrum lessons approve`."])
    return int(not active.lessons)


def lesson_line(lesson: pb.Lesson) -> str:
    record = f"+{lesson.helpful} -{lesson.harmful}"
    return f"{lesson.id:4} {to_json(lesson)['state']:7} {record:7} {lesson.text}"


def _reasons(reasons: pb.ExplainLessonResponse) -> Iterator[str]:
    lesson, scope = reasons.lesson, reasons.lesson.scope
    yield lesson_line(lesson)
    if lesson.failure:
        yield f"    The test said: {lesson.failure}"
    yield from indent(lesson.example, "    ").splitlines()
    fits = ", ".join([*scope.paths, *scope.domains, "tasks like those below"])
    yield f"It is given to: {'every task' if scope.everywhere else fits}."
    yield (
        f"Solved: {lesson.helpful} of {lesson.helpful + lesson.harmful} tasks with it, and "
        f"{reasons.solved_without} of {reasons.solved_without + reasons.failed_without} without. "
        f"To measure it: ferrum eval compare --b lessons={lesson.id}"
    )
    if reasons.evidence:
        yield "Episodes:"
    yield from (f"  {one.episode}  {one.account or 'forgotten'}" for one in reasons.evidence)
    yield "History:"
    for change in reasons.history:
        undone = " (rolled back)" if change.undone else ""
        yield f"  {when(change.changed_at)}  {change.reason}{undone}"
