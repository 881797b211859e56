"""`ferrum status`."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import aclosing
from dataclasses import asdict

import click

from ferrum.api.agent.v1.agent_pb2 import RUN_STATUS_FINISHED, RUN_STATUS_RUNNING, Run
from ferrum.api.team.v1.workflow_pb2 import STATE_AWAITING_APPROVAL, STATE_ERROR, Workflow
from ferrum.cli.common.formats import dollars
from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option
from ferrum.cli.common.output import say
from ferrum.cli.common.paging import gathered
from ferrum.cli.common.session import Session, with_session
from ferrum.cli.common.tables import table
from ferrum.cli.team import view as team_view
from ferrum.client import Ferrum, InvalidArgumentError, to_json
from ferrum.engines.durable.roster import DAEMON, Member, Roster

_OPEN = (*team_view.AT_WORK, STATE_AWAITING_APPROVAL, STATE_ERROR)
_SECONDS_BETWEEN_LOOKS = 2


@click.command("status")
@click.option("--watch", is_flag=True, help="Show it anew whenever it changes, until Ctrl-C.")
@json_option
@with_session
async def command(session: Session, watch: bool, as_json: bool) -> None:
    """Show the workflows and runs that are under way or wait for you, and the workers."""
    if watch and as_json:
        raise InvalidArgumentError("--json prints one document, so it can't go with --watch")
    async with session.host() as host, aclosing(Roster(session.settings)) as roster:
        ferrum, shown = Ferrum(host, session.operator([])), list[str]()
        while True:
            workflows = (await gathered(ferrum.team.list_workflows, states=_OPEN)).workflows
            runs = (await gathered(ferrum.agent.list_runs, running=True, everywhere=True)).runs
            crew = [one for one in await roster.living() if one.role != DAEMON]
            if as_json:
                work = {"workflows": [*map(to_json, workflows)], "runs": [*map(to_json, runs)]}
                print_json(work | {"processes": [*map(asdict, crew)]})
            else:
                latest = (await ferrum.agent.list_runs(limit=1, everywhere=True)).runs
                lines = [*_lines(workflows, runs), *_unfinished(latest), *map(_on_duty, crew)]
                if lines != shown:
                    if watch:
                        click.clear()
                    say(shown := lines)
            if not watch:
                return
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)


def _unfinished(latest: Sequence[Run]) -> Iterator[str]:
    for run in latest:
        if run.status not in (RUN_STATUS_RUNNING, RUN_STATUS_FINISHED):
            yield f"The latest run, {run.id}, didn't finish: {run.error}"
            yield "To go on, in its repository: ferrum run --resume"


def _on_duty(member: Member) -> str:
    return f"A {member.role} is on duty on {member.node}, as process {member.pid}."


def _lines(workflows: Sequence[Workflow], runs: Sequence[Run]) -> Iterator[str]:
    if workflows:
        yield from team_view.workflows(workflows)
    if runs:
        rows = [
            [run.id, run.executor.name, run.activity[:60], dollars(run.spent.cost)] for run in runs
        ]
        yield from table(["Run", "Agent", "Now", "Cost"], rows, 3)
    if not (workflows or runs):
        yield "Nothing is under way."
