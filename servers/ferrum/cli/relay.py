"""`ferrum relay`."""

from typing import Any

import click

from ferrum.api.relay.v1 import relay_pb2 as pb
from ferrum.cli.common.formats import when
from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option, page_options, request_id_option, root_option
from ferrum.cli.common.output import say, show
from ferrum.cli.common.paging import say_more
from ferrum.cli.common.parameters import SPAN, Span
from ferrum.cli.common.progress import ProgressLine
from ferrum.cli.common.session import Session, with_session
from ferrum.cli.common.tables import table
from ferrum.client import Ferrum, to_json

_UNFINISHED = (pb.STATUS_QUEUED, pb.STATUS_RUNNING)
_STATUSES = [name.removeprefix("STATUS_").lower() for name in pb.Status.keys()[1:]]


@click.group("relay")
def command() -> None:
    """Queue a fetch or a command, and get its result later."""


@command.command(context_settings={"allow_interspersed_args": False})
@click.argument("argv", nargs=-1, metavar="[COMMAND]...")
@click.option("--url", help="Fetch this, instead of running a command.")
@click.option("--wait", is_flag=True, help="Wait, and print the result instead of the id.")
@request_id_option
@click.option("--timeout", "timeout_seconds", type=SPAN, help="For each attempt.")
@click.option("--attempts", type=click.IntRange(1), metavar="N", help="At most.  [default: 3]")
@click.option("--here", is_flag=True, help="Keep it from workers on other machines.")
@click.option("--retry-failures", is_flag=True, help="Run a command again if it fails.")
@click.option(
    "--max-bytes", type=click.IntRange(1), metavar="N", help="Of a fetch.  [default: 1 MiB]"
)
@click.option(
    "--keep",
    "keep_seconds",
    type=Span(most=30 * 86400, whole=True),
    help="How long the result is kept.  [default: 1d]",
)
@root_option
@json_option
@with_session
async def submit(session: Session, wait: bool, root: str | None, as_json: bool, **job: Any) -> int:
    """Queue a job, and print its id. A command runs in the sandbox, on a copy of this folder."""
    context = session.context_in([root or session.working_folder()] if job["argv"] else [])
    async with session.host() as host:
        ferrum = Ferrum(host, context)
        accepted = await ferrum.relay.submit_job(**job)
        if wait:
            click.echo(accepted.job_id, err=True)
            return _print_result(await _ended(ferrum, accepted.job_id), as_json)
    show(accepted, as_json, [accepted.job_id])
    return 0


@command.command("show")
@click.argument("job_id", metavar="ID")
@click.option("--wait", is_flag=True, help="Wait for it to end.")
@json_option
@with_session
async def show_(session: Session, job_id: str, wait: bool, as_json: bool) -> int:
    """Print a job's result. Exits 0 if it has succeeded, and otherwise 1."""
    async with session.host() as host:
        ferrum = Ferrum(host, session.operator([]))
        job = await (_ended(ferrum, job_id) if wait else ferrum.relay.get_job(job_id=job_id))
    return _print_result(job, as_json)


@command.command()
@click.argument("job_id", metavar="ID")
@json_option
@with_session
async def cancel(session: Session, job_id: str, as_json: bool) -> None:
    """Stop a job, and print how it ended."""
    async with session.host() as host:
        ended = to_json(await Ferrum(host, session.operator([])).relay.cancel_job(job_id=job_id))
    show(ended, as_json, [ended["status"]])


@command.command("list")
@click.option("--status", type=click.Choice(_STATUSES, case_sensitive=False), help="Only these.")
@page_options(50, 1000)
@json_option
@with_session
async def list_(
    session: Session, status: str | None, limit: int, page_token: str, as_json: bool
) -> None:
    """List your jobs, newest first."""
    wanted = pb.Status.Value(f"STATUS_{(status or 'unspecified').upper()}")
    async with session.host() as host:
        relay = Ferrum(host, session.context_in([])).relay
        page = await relay.list_jobs(status=wanted, limit=limit, page_token=page_token)
    rows = [
        [one.job_id, to_json(one)["status"], when(one.submitted_at), one.title] for one in page.jobs
    ]
    lines = table(["ID", "Status", "Submitted", "What"], rows, texts=4)
    show(page, as_json, lines if rows else ["There is no such job."])
    say_more(page)


async def _ended(ferrum: Ferrum, job_id: str) -> pb.GetJobResponse:
    """Ctrl-C ends the wait, and not the job."""
    with ProgressLine(f"waiting for {job_id}"):
        while True:
            job = await ferrum.relay.get_job(job_id=job_id, wait_seconds=3600)
            if job.status not in _UNFINISHED:
                return job


def _print_result(job: pb.GetJobResponse, as_json: bool) -> int:
    if as_json:
        print_json(to_json(job))
    else:
        click.echo(job.content or job.stdout.encode(), nl=False)
        click.echo(job.stderr, nl=False, err=True)
        if job.status != pb.STATUS_SUCCEEDED:
            status = to_json(job)["status"]
            say([f"{status}: {job.error}" if job.error else status], err=True)
    return int(job.status != pb.STATUS_SUCCEEDED)
