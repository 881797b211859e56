"""`ferrum run`."""

import asyncio
from contextlib import aclosing
from pathlib import Path

import click

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.api.metering.v1.metering_pb2 import PERIOD_TOTAL, UNIT_TOKENS, UNIT_USD, Labels
from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.models import BUILT_IN, model_name
from ferrum.cli.common.options import json_option
from ferrum.cli.common.output import say
from ferrum.cli.common.paging import gathered
from ferrum.cli.common.places import top_of
from ferrum.cli.common.session import (
    INTERRUPTED,
    Session,
    cancel_on_signals,
    fields_of,
    was_cancelled,
    with_session,
)
from ferrum.cli.eval.experiments import probe_after_dream
from ferrum.cli.run.options import request_options
from ferrum.cli.run.view import RunView
from ferrum.client import Ferrum, UnavailableError, to_json
from ferrum.client.context import existing_folder


@click.command("run")
@click.argument("folder", default=".", metavar="[DIR]")
@request_options
@json_option
@with_session
async def command(session: Session, folder: str, request: pb.StartRunRequest, as_json: bool) -> int:
    """Work the open tasks in a repository's TASKS.md, with any agent.

    Each task is done in a private clone and verified, and comes back as the branch ferrum/ID if its
    tests went from red to green. Your working tree, index and branch stay as they are.

    Exits 0 if every task is verified. Ctrl-C stops the run, and --resume goes on with it.
    """
    here = existing_folder(folder)
    has_tasks = any(path.name.lower() == "tasks.md" for path in here.iterdir())
    return await work_tasks(session, here if has_tasks else top_of(here), request, as_json=as_json)


async def work_tasks(
    session: Session, folder: Path | str, request: pb.StartRunRequest, *, as_json: bool
) -> int:
    if request.agent in BUILT_IN and not request.agent_command:
        default = "" if request.resume else session.settings.model
        request.model = model_name(request.model or default)
    if not (request.dream or request.resume):
        request.dream = pb.Dreaming.Value(f"DREAMING_{session.settings.dream.upper()}")
    context = session.operator([folder])
    cancel_on_signals()
    async with session.host() as host:
        ferrum = Ferrum(host, context)
        if request.resume and not request.dry_run:
            await _raise_caps(ferrum, request)
        with RunView() as view:
            run = await _see_through(ferrum, request, view)
        if run.status == pb.RUN_STATUS_FINISHED and request.dream != pb.DREAMING_OFF:
            await probe_after_dream(session, ferrum)
    if as_json:
        print_json(to_json(run))
    else:
        view.print_table(run)
    if run.error:
        say(
            [f"{'Paused' if run.status == pb.RUN_STATUS_PAUSED else 'Error'}: {run.error}"],
            err=True,
        )
    if was_cancelled():
        return INTERRUPTED
    verified = all(task.status == pb.TASK_STATUS_VERIFIED for task in run.tasks)
    return 0 if verified or request.dry_run else 1


async def _see_through(ferrum: Ferrum, request: pb.StartRunRequest, view: RunView) -> pb.Run:
    """Start a run and follow it to its end. Ctrl-C, whenever it comes, stops the run."""
    starting = asyncio.create_task(ferrum.agent.start_run(**fields_of(request)))
    try:
        view.show(run := (await asyncio.shield(starting)).run)
        if run.status == pb.RUN_STATUS_RUNNING and not request.dry_run:
            run = await _watch(ferrum, run.id, view)
    except asyncio.CancelledError:
        run = (await starting).run
        if not request.dry_run:
            await ferrum.agent.stop_run(run_id=run.id)
            run = (await ferrum.agent.get_run(run_id=run.id)).run
    return run


async def _watch(ferrum: Ferrum, run_id: str, view: RunView) -> pb.Run:
    try:
        async with aclosing(ferrum.agent.watch_run(run_id=run_id)) as updates:
            async for update in updates:
                view.show(update.run)
    except UnavailableError as error:
        raise UnavailableError(f"{error}. `ferrum run --resume` goes on with the run") from error
    return update.run


async def _raise_caps(ferrum: Ferrum, request: pb.StartRunRequest) -> None:
    """Only a person may raise a budget, so the run can't do it for itself.

    A cap that the request leaves out is taken from the ledger, where it may have been changed.
    """
    runs = (await gathered(ferrum.agent.list_runs, 1 if request.resume == "latest" else None)).runs
    for run in (run for run in runs if request.resume in ("latest", run.id)):
        for budget in (await gathered(ferrum.metering.list_budgets, run=run.id)).budgets:
            caps = request.task_caps if budget.labels.task else request.caps
            if limit := {UNIT_USD: caps.usd, UNIT_TOKENS: caps.tokens}[budget.unit]:
                labels = Labels(run=run.id, task=budget.labels.task)
                await ferrum.metering.set_budget(labels=labels, unit=budget.unit, limit=str(limit))
            elif budget.labels == Labels(run=run.id) and budget.period == PERIOD_TOTAL:
                if budget.unit == UNIT_USD:
                    caps.usd = budget.limit
                else:
                    caps.tokens = int(budget.limit)
