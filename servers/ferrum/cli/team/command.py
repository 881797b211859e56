"""`ferrum team`."""

import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

import click

from ferrum.api.team.v1 import team_pb2 as pb
from ferrum.api.team.v1.team_client import TeamClient
from ferrum.api.team.v1.workflow_pb2 import Event, Setup, Workflow
from ferrum.cli.common.budgets import caps_of
from ferrum.cli.common.options import json_option, page_options, root_option
from ferrum.cli.common.output import say, show, show_patch
from ferrum.cli.common.paging import say_more
from ferrum.cli.common.parameters import TEXT
from ferrum.cli.common.places import top_of
from ferrum.cli.common.progress import ProgressLine
from ferrum.cli.common.session import Session, fields_of, with_session
from ferrum.cli.team import options, view
from ferrum.client import Ferrum, InvalidArgumentError, to_json
from ferrum.client.context import existing_folder
from ferrum.core.text import read_document

_id_argument = click.argument("id", type=TEXT, default="latest")
wait_option = click.option(
    "--wait", is_flag=True, help="Follow it until it ends or needs a person."
)


@click.group("team")
def command() -> None:
    """Give an issue to a team of agents, and follow it to the merge."""


@asynccontextmanager
async def team(session: Session, roots: Sequence[Path] = ()) -> AsyncIterator[TeamClient]:
    async with session.host() as host:
        yield Ferrum(host, session.operator(roots)).team


async def follow(client: TeamClient, id: str, as_json: bool, seen: int = 0) -> int:
    """Ctrl-C ends the following, and not the workflow."""
    with ProgressLine("waiting") as progress:
        while True:
            workflow = (await client.get_workflow(id=id, wait_seconds=1)).workflow
            progress.update(workflow.activity or to_json(workflow)["state"])
            while seen < workflow.events:
                events = (await client.get_trace(id=workflow.id, after=seen)).events
                progress.say(map(view.event, events))
                seen = events[-1].sequence
            if workflow.state not in view.AT_WORK or workflow.missing_keys:
                break
        at_rest = await client.get_workflow(id=workflow.id, wait_seconds=30)
    return _show(at_rest.workflow, as_json)


def from_the_top(test: str, here: Path, top: Path) -> str:
    """A test as the workflow's clones know it."""
    path, colons, name = test.partition("::")
    return f"{os.path.relpath(here / path, top)}{colons}{name}"


async def submitted(
    session: Session, request: pb.SubmitRequest, root: str | None, *, wait: bool, as_json: bool
) -> int:
    has_root = root or not request.kind or (top_of(".") / ".git").exists()
    roots = []
    if has_root:
        roots.append(top_of(here := existing_folder(root or session.working_folder())))
        request.tests[:] = [from_the_top(test, here, roots[0]) for test in request.tests]
    async with team(session, roots) as client:
        accepted = await client.submit(**fields_of(request))
        if wait:
            return await follow(client, accepted.id, as_json)
    say(accepted.notes, err=True)
    show(accepted, as_json, [accepted.id])
    return 0


@command.command()
@options.submission_options
@wait_option
@root_option
@json_option
@with_session
async def submit(
    session: Session, request: pb.SubmitRequest, wait: bool, root: str | None, as_json: bool
) -> int:
    """Submit an issue or another goal, and print its id. Nothing is merged until you approve."""
    return await submitted(session, request, root, wait=wait, as_json=as_json)


@command.command()
@_id_argument
@wait_option
@json_option
@with_session
async def status(session: Session, id: str, wait: bool, as_json: bool) -> int:
    """Show a workflow, by default your latest. Exits 1 if it has come to a bad end."""
    async with team(session) as client:
        workflow = (await client.get_workflow(id=id)).workflow
        return (
            await follow(client, workflow.id, as_json, workflow.events)
            if wait
            else _show(workflow, as_json)
        )


@command.command("list")
@page_options(50, 1000)
@json_option
@with_session
async def list_(session: Session, limit: int, page_token: str, as_json: bool) -> None:
    """List the workflows, newest first."""
    async with team(session) as client:
        page = await client.list_workflows(limit=limit, page_token=page_token)
    none = ["There is none; see `ferrum team submit`."]
    show(page, as_json, view.workflows(page.workflows) if page.workflows else none)
    say_more(page)


@command.command()
@_id_argument
@click.option("-f", "--follow", "live", is_flag=True, help="Go on until the workflow has ended.")
@click.option("--jsonl", is_flag=True, help="One CloudEvent a line.")
@click.option("--markdown", is_flag=True, help="A table.")
@json_option
@with_session
async def trace(
    session: Session, id: str, live: bool, jsonl: bool, markdown: bool, as_json: bool
) -> None:
    """Print a workflow's transitions, messages and hand-offs."""
    if jsonl + markdown + as_json > 1 or (live and (markdown or as_json)):
        raise InvalidArgumentError(
            "choose one format; only the plain one and --jsonl can be followed"
        )
    line: Callable[[Event], str] = view.cloud_event if jsonl else view.event
    async with team(session) as client:
        id, whole = (await client.get_workflow(id=id)).workflow.id, pb.GetTraceResponse()
        if live:
            async with aclosing(client.watch(id=id)) as updates:
                async for update in updates:
                    say([line(update.event)])
        elif markdown:
            click.echo((await client.get_trace(id=id, markdown=True)).markdown.encode(), nl=False)
        else:
            while page := (await client.get_trace(id=id, after=len(whole.events))).events:
                whole.events.extend(page)
            show(whole, as_json, map(line, whole.events))


@command.command()
@_id_argument
@json_option
@with_session
async def diff(session: Session, id: str, as_json: bool) -> None:
    """Print a workflow's changes so far."""
    async with team(session) as client:
        changes = await client.get_patch(id=id)
    show_patch(changes, as_json, changes.patch)


@command.command()
@click.argument("id", type=TEXT)
@json_option
@with_session
async def cancel(session: Session, id: str, as_json: bool) -> None:
    """Call a workflow off, and print how it ended. Its branch stays."""
    async with team(session) as client:
        ended = await client.cancel(id=id)
    show(ended, as_json, [to_json(ended)["state"]])


@command.command()
@_id_argument
@options.budget_option
@options.time_option
@options.rounds_option
@wait_option
@json_option
@with_session
async def resume(
    session: Session,
    id: str,
    budget: Sequence[str],
    time: float | None,
    rounds: int | None,
    wait: bool,
    as_json: bool,
) -> int:
    """Go on with a workflow that is in error, with any new caps."""
    async with team(session) as client:
        before = (await client.get_workflow(id=id)).workflow
        caps = caps_of(budget, time)
        resumed = await client.resume_workflow(id=before.id, caps=caps, rounds=rounds)
        if wait:
            return await follow(client, before.id, as_json, before.events)
    show(resumed, as_json, [to_json(resumed)["state"]])
    return 0


@command.command()
@click.argument("scenario", type=TEXT, required=False)
@click.option(
    "--input", "inputs", type=TEXT, multiple=True, metavar="NAME=FILE", help="In place of a sample."
)
@options.agent_option
@options.model_option
@options.budget_option
@json_option
@with_session
async def demo(
    session: Session,
    scenario: str | None,
    inputs: Sequence[str],
    agent: str | None,
    model: str | None,
    budget: Sequence[str],
    as_json: bool,
) -> int:
    """Run a bundled scenario, or list them. Without a model, a labelled script plays the roles."""
    async with team(session) as client:
        if scenario is None:
            listed = await client.list_scenarios()
            lines = (
                f"{s.name}: {s.description} Inputs: {', '.join(sorted(s.inputs)) or 'none'}."
                for s in listed.scenarios
            )
            show(listed, as_json, lines)
            return 0
        files = (one.partition("=") for one in inputs)
        with ProgressLine(f"playing {scenario}"):
            ran = await client.run_demo(
                scenario=scenario,
                inputs={name: read_document(Path(file)) for name, _, file in files},
                setup=Setup(everyone=options.everyone(agent, model)),
                caps=caps_of(budget),
            )
    show(ran, as_json, [*ran.log.splitlines(), "", *view.workflow(ran.workflow)])
    return int(ran.workflow.state in view.ENDED_BADLY)


def _show(workflow: Workflow, as_json: bool) -> int:
    show(workflow, as_json, view.workflow(workflow))
    return int(workflow.state in view.ENDED_BADLY or bool(workflow.missing_keys))
