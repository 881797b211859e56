"""`ferrum job`."""

import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from pathlib import Path

import click

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.api.runner.v1.runner_client import RunnerClient
from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option, page_options
from ferrum.cli.common.output import say, show
from ferrum.cli.common.paging import say_more
from ferrum.cli.common.parameters import SPAN
from ferrum.cli.common.session import Session, cancel_on_signals, with_session
from ferrum.cli.job import view
from ferrum.client import Ferrum, to_json
from ferrum.core.settings import SANDBOXES

_root_option = click.option(
    "--root",
    metavar="DIR",
    type=click.Path(file_okay=False),
    help="The workspace. [default: the working folder]",
)
_id_argument = click.argument("job_id", metavar="ID")


@click.group("job")
def command() -> None:
    """Run a command in the sandbox; list, show and replay the jobs of every client."""


@command.command(context_settings={"allow_interspersed_args": False})
@click.argument("argv", nargs=-1, required=True, metavar="[--] COMMAND [ARGUMENT]...")
@_root_option
@click.option("--apply", is_flag=True, help="Write the job's changes to the workspace.")
@click.option("--timeout", type=SPAN, help="When to stop it.  [default: 2m]")
@click.option(
    "--sandbox",
    type=click.Choice(SANDBOXES, case_sensitive=False),
    metavar="NAME",
    help=f"One of {', '.join(SANDBOXES)}.",
)
@click.option("--artifact", "artifacts", multiple=True, metavar="GLOB", help="Files to collect.")
@click.option(
    "--artifacts-to",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Save the artifacts in this folder.",
)
@json_option
@with_session
async def run(
    session: Session,
    argv: tuple[str, ...],
    root: str | None,
    apply: bool,
    timeout: float | None,
    sandbox: str | None,
    artifacts: tuple[str, ...],
    folder: Path | None,
    as_json: bool,
) -> int:
    """Run a command in the sandbox, and show its output as it comes.

    Exits 0 if the command does and no change is refused, else 1. It has no standard input.
    """
    request = pb.RunCommandRequest(
        argv=argv, timeout_seconds=timeout, apply_changes=apply, artifacts=artifacts
    )
    cancel_on_signals()
    context = session.context_in([root or session.working_folder()])
    async with session.host() as host:
        runner = Ferrum(host, replace(context, sandbox=sandbox or context.sandbox)).runner
        async with aclosing(runner.stream_command(command=request)) as events:
            async for event in events:
                if not as_json:
                    for stream, data in ((sys.stdout, event.stdout), (sys.stderr, event.stderr)):
                        stream.buffer.write(data)
                        stream.buffer.flush()
    if folder:
        _save(event.result.artifacts, folder)
    if as_json:
        print_json(to_json(event.result))
    else:
        say(view.ending(event.result), err=True)
    result = event.result
    refused = any(change.refusal for change in result.changes)
    return int(result.status != pb.JOB_STATUS_EXITED or result.exit_code != 0 or refused)


@command.command("list")
@_root_option
@click.option("--all", "everywhere", is_flag=True, help="The jobs of every workspace.")
@page_options(20, 200)
@json_option
@with_session
async def list_(
    session: Session, root: str | None, everywhere: bool, limit: int, page_token: str, as_json: bool
) -> None:
    """List the newest jobs of the workspace."""
    async with _runner(session, [] if everywhere else [root or "."]) as runner:
        listed = await runner.list_jobs(limit=limit, page_token=page_token)
    hint = "There is no job." if everywhere else "There is no job here; --all lists every job."
    show(listed, as_json, view.listing(listed.jobs, everywhere) if listed.jobs else [hint])
    say_more(listed)


@command.command("show")
@_id_argument
@json_option
@with_session
async def show_(session: Session, job_id: str, as_json: bool) -> None:
    """Show a job's record."""
    async with _runner(session) as runner:
        record = (await runner.get_record(job_id=job_id)).record
    show(record, as_json, view.record(record))


@command.command()
@_id_argument
@json_option
@with_session
async def replay(session: Session, job_id: str, as_json: bool) -> int:
    """Run a job again on its snapshot. Exits 0 if it does the same, and 1 if not."""
    async with _runner(session) as runner:
        compared = await runner.replay_job(job_id=job_id)
    show(compared, as_json, view.comparison(compared))
    return int(not compared.matches)


@command.command()
@_id_argument
@json_option
@with_session
async def cancel(session: Session, job_id: str, as_json: bool) -> None:
    """Stop a job, whichever client started it."""
    async with _runner(session) as runner:
        ended = await runner.cancel_job(job_id=job_id)
    show(ended, as_json, [f"{ended.job_id}: {view.status(ended.status)}"])


@command.command()
@click.option("--all", "everything", is_flag=True, help="Not only what is over the cap.")
@json_option
@with_session
async def gc(session: Session, everything: bool, as_json: bool) -> None:
    """Drop old records, snapshots and copies. The evidence of unmerged work always stays."""
    async with _runner(session) as runner:
        collected = await runner.collect_jobs(everything=everything)
    show(collected, as_json, [view.collection(collected)])


@asynccontextmanager
async def _runner(session: Session, roots: Sequence[str] = ()) -> AsyncIterator[RunnerClient]:
    async with session.host() as host:
        yield Ferrum(host, session.operator(roots)).runner


def _save(artifacts: Sequence[pb.Artifact], folder: Path) -> None:
    for artifact in artifacts:
        file = (folder / artifact.path).resolve()
        if not artifact.too_large and file.is_relative_to(folder.resolve()):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(artifact.content)
