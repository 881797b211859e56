"""`ferrum eval compare`, `continual`, `resume`, `list` and `report`."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import click

from ferrum.api.agent.v1 import agent_pb2 as agent
from ferrum.api.experiments.v1 import experiments_pb2 as pb
from ferrum.api.metering.v1.metering_pb2 import UNIT_TOKENS, UNIT_USD, Labels
from ferrum.cli.common.budgets import caps_of
from ferrum.cli.common.interrupts import interruptible
from ferrum.cli.common.options import json_option, page_options, root_option
from ferrum.cli.common.output import say, show, write_file
from ferrum.cli.common.paging import say_more
from ferrum.cli.common.parameters import TEXT, UNTIL
from ferrum.cli.common.places import top_of
from ferrum.cli.common.progress import ProgressLine
from ferrum.cli.common.session import (
    INTERRUPTED,
    Session,
    cancel_on_signals,
    fields_of,
    was_cancelled,
    with_session,
)
from ferrum.cli.eval import arms, view
from ferrum.cli.eval.suite import DEFAULT, exercises_of
from ferrum.client import Ferrum, FerrumError, to_json

_Request = pb.StartExperimentRequest
_POLL_SECONDS = 2

_attempts_option = click.option(
    "--attempts",
    type=click.IntRange(1, 20),
    metavar="N",
    help="For each task that is measured.  [default: 1]",
)


def _experiment(plan: Callable[..., Awaitable[_Request]]) -> Callable[..., None]:
    """Make a command that runs the experiment which `plan` asks for."""

    @click.option("--budget", type=TEXT, multiple=True, metavar="USD", help="Or as in 2Mtokens.")
    @click.option("--until", type=UNTIL, help="When it must pause: 07:00, 7am or 90m.")
    @click.option("--dry-run", is_flag=True, help="Only state the cost.")
    @root_option
    @json_option
    @with_session
    @wraps(plan)
    async def run(
        session: Session,
        budget: Sequence[str],
        until: float | None,
        dry_run: bool,
        root: str | None,
        as_json: bool,
        **arguments: Any,
    ) -> int:
        caps = caps_of(budget, until)
        request = await plan(top := top_of(root or "."), **arguments)
        request.caps.CopyFrom(caps)
        request.dry_run = dry_run
        cancel_on_signals()
        async with session.host() as host:
            state = await _see_through(Ferrum(host, session.operator([top])), request)
        show(state, as_json, view.experiment(state))
        if was_cancelled():
            return INTERRUPTED
        return int(state.status not in (agent.RUN_STATUS_FINISHED, agent.RUN_STATUS_PLANNED))

    return run


@click.command()
@click.argument("suite", type=TEXT, default=DEFAULT)
@click.option("--a", "a", type=TEXT, default="", metavar="SET-UP", help=arms.HELP)
@click.option("--b", "b", type=TEXT, required=True, metavar="SET-UP", help="The one to judge.")
@click.option("--both", type=TEXT, default="", metavar="SET-UP", help="What they have in common.")
@click.option(
    "--repeats", type=click.IntRange(1, 20), metavar="N", help="Of each task.  [default: 1]"
)
@_attempts_option
@_experiment
async def compare(
    top: Path, suite: str, a: str, b: str, both: str, repeats: int | None, attempts: int | None
) -> _Request:
    """Run two set-ups on the same tasks, and say whether b is better, worse or inconclusive.

    SUITE is a file, or `conventions`. Exits 0 if the experiment finished, whatever its verdict.
    """
    request = _on(suite, top, design=pb.DESIGN_COMPARE, repeats=repeats, attempts=attempts)
    for arm, text in ((request.a, a), (request.b, b)):
        for part in (both, text):
            given, without = arms.arm_of(part, top)
            arm.MergeFrom(given)
            request.without.extend(without)
    if not (a or request.a.lessons or request.a.lesson_ids or request.a.HasField("team")):
        request.a.name = "no-memory"
    return request


@click.command()
@click.argument("suite", type=TEXT, default="conventions")
@click.option("--with", "setup", type=TEXT, default="", metavar="SET-UP", help="As for compare.")
@click.option("--control", is_flag=True, help="End by probing with irrelevant lessons.")
@click.option("--again", is_flag=True, help="Only redo the last row, with this repository's too.")
@_attempts_option
@_experiment
async def continual(
    top: Path, suite: str, setup: str, control: bool, again: bool, attempts: int | None
) -> _Request:
    """From an empty memory, learn each domain of SUITE in turn, and probe all after each.

    It gives the matrix, the transfer figures and the gain from learning. SUITE is a file, or
    `conventions`, the default.
    """
    if again:
        return _Request(design=pb.DESIGN_REPROBE)
    arm, without = arms.arm_of(setup, top)
    arm.name = arm.name or "learner"
    design = pb.DESIGN_CONTINUAL
    return _on(
        suite, top, design=design, a=arm, without=without, control=control, attempts=attempts
    )


@click.command()
@click.argument("id", type=TEXT, default="latest")
@_experiment
async def resume(top: Path, id: str) -> _Request:
    """Go on with an experiment, the latest by default; or show one that has finished."""
    return _Request(resume=id)


@click.command("list")
@page_options(20, 200)
@root_option
@json_option
@with_session
async def list_(
    session: Session, limit: int, page_token: str, root: str | None, as_json: bool
) -> None:
    """List this repository's experiments."""
    async with session.host() as host:
        client = Ferrum(host, session.operator([top_of(root or ".")])).experiments
        found = await client.list_experiments(limit=limit, page_token=page_token)
    show(found, as_json, view.experiments(found.experiments))
    say_more(found)


@click.command()
@click.argument("ids", type=TEXT, nargs=-1, metavar="[ID]...")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    default="ferrum-evals.html",
    show_default=True,
    help="The file to write.",
)
@root_option
@json_option
@with_session
async def report(
    session: Session, ids: Sequence[str], output: Path, root: str | None, as_json: bool
) -> None:
    """Write one HTML file with learning curves, matrices and comparisons."""
    async with session.host() as host:
        client = Ferrum(host, session.operator([top_of(root or ".")])).experiments
        page = await client.get_report(ids=ids)
    write_file(output, page.html)
    show({"file": str(output.absolute())}, as_json, [f"Wrote {output}."])


COMMANDS = (compare, continual, resume, list_, report)


async def probe_after_dream(session: Session, ferrum: Ferrum) -> None:
    """If the setting asks for it. Whatever comes of it, the dream has succeeded."""
    if not session.settings.probe_after_dream:
        return
    try:
        state = await _see_through(ferrum, _Request(design=pb.DESIGN_REPROBE), ask=False)
        say([state.error or (await ferrum.evals.get_transfer()).summary], err=True)
    except FerrumError as error:
        say([f"Nothing was probed: {error}"], err=True)


def _on(suite: str, top: Path, **fields: Any) -> _Request:
    return _Request(suite=Path(suite).name, exercises=exercises_of(suite, top), **fields)


async def _see_through(ferrum: Ferrum, request: _Request, *, ask: bool = True) -> pb.Experiment:
    """State the cost, start it, and follow it to its end. Ctrl-C stops it."""
    client = ferrum.experiments
    fields = fields_of(request)
    fields.pop("dry_run", None)
    state = (await client.start_experiment(**fields, dry_run=True)).experiment
    say(state.notes, err=True)
    if request.dry_run or state.status == agent.RUN_STATUS_FINISHED:
        return state
    capped = request.caps.usd or request.caps.tokens or request.resume
    if ask and state.paid and not capped and sys.stdin.isatty():
        with interruptible():
            click.confirm("There is no --budget. Go on?", err=True, abort=True)
    if request.resume:
        await _raise_caps(ferrum, state.id, request.caps)
    starting = asyncio.create_task(client.start_experiment(**fields))
    try:
        return await _follow(ferrum, (await asyncio.shield(starting)).experiment, state.notes)
    except asyncio.CancelledError:
        id = (await starting).experiment.id
        await client.stop_experiment(id=id)
        return (await client.get_experiment(id=id)).experiment


async def _follow(ferrum: Ferrum, state: pb.Experiment, notes: Sequence[str]) -> pb.Experiment:
    said, seen = set(notes), len(state.trials)
    with ProgressLine("starting") as progress:
        while state.status == agent.RUN_STATUS_RUNNING:
            progress.follow(state.progress)
            got = await ferrum.experiments.get_experiment(id=state.id, wait_seconds=_POLL_SECONDS)
            state = got.experiment
            for number, trial in enumerate(state.trials[seen:], start=seen + 1):
                if not trial.reused:
                    line = f"{trial.arm}: {trial.task}: {to_json(trial)['status']}"
                    progress.say([f"[{number}/{state.progress.total:.0f}] {line}"])
            progress.say(note for note in state.notes if note not in said)
            said.update(state.notes)
            seen = len(state.trials)
    return state


async def _raise_caps(ferrum: Ferrum, id: str, caps: agent.Caps) -> None:
    """Only a person may raise a budget, so the experiment can't do it for itself."""
    for unit, limit in ((UNIT_USD, caps.usd), (UNIT_TOKENS, caps.tokens)):
        if limit:
            await ferrum.metering.set_budget(labels=Labels(run=id), unit=unit, limit=str(limit))
