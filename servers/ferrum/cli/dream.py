"""`ferrum dream`."""

from collections.abc import Iterator
from dataclasses import replace

import click

from ferrum.api.learning.v1 import lessons_pb2 as pb
from ferrum.cli.common.models import model_name
from ferrum.cli.common.output import show
from ferrum.cli.common.parameters import TEXT
from ferrum.cli.common.progress import PATIENCE_SECONDS, ProgressLine
from ferrum.cli.common.session import cancel_on_signals
from ferrum.cli.eval.experiments import probe_after_dream
from ferrum.cli.lessons.command import Call, about_lessons, lesson_line


@click.command("dream")
@click.option(
    "--episodes", type=click.IntRange(1, 1000), metavar="N", help="How many.  [default: 20]"
)
@click.option("--model", type=TEXT, default="", metavar="NAME", help="The model that reflects.")
@click.option("--no-model", is_flag=True, help="Use none, and find only what repeats.")
@click.option("--budget", type=TEXT, default="", metavar="USD", help="What the model may cost.")
@click.option(
    "--session",
    "session_id",
    type=TEXT,
    metavar="ID",
    default="",
    help="A working session to close.",
)
@about_lessons
async def command(
    call: Call, episodes: int | None, model: str, no_model: bool, budget: str, session_id: str
) -> None:
    """Learn from this repository's episodes: those of runs, and those of `ferrum import`.

    It finds repeated failures and what mended them, has a model reflect on them if one is at hand,
    and puts the lessons on trial. No model is downloaded to reflect unless --model names it.
    """
    cancel_on_signals()
    learning = call.ferrum.using(replace(call.ferrum.context, patience=PATIENCE_SECONDS)).learning
    state: pb.DreamResponse | pb.WaitDreamResponse = await learning.dream(
        episodes=episodes,
        model=model_name(model),
        no_model=no_model,
        budget=budget.removeprefix("$"),
        session_id=session_id,
        **call.where,
    )
    with ProgressLine("dreaming") as progress:
        while state.status == pb.STATUS_RUNNING:
            progress.update(state.progress.message)
            state = await learning.wait_dream(id=state.id)
    show(state.report, call.as_json, _lines(state.report))
    if call.ferrum.context.roots and not call.where["namespace"]:
        await probe_after_dream(call.session, call.ferrum)


def _lines(report: pb.DreamReport) -> Iterator[str]:
    if not report.episodes:
        yield "There is no episode to learn from; see `ferrum run` and `ferrum import`."
        return
    for one in report.repeated_failures:
        yield f"In {len(one.episodes)} episodes, {one.action or 'the user'}: {one.failure}"
        if one.remedy:
            yield f"  mended by {one.remedy}"
    yield from (f"New     {lesson_line(lesson)}" for lesson in report.added)
    yield from (f"Merged  {lesson_line(lesson)}" for lesson in report.merged)
    yield from (*report.notes, report.summary, f"See {report.journal}")
