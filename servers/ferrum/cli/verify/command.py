"""`ferrum verify`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click

from ferrum.api.agent.v1 import verify_pb2 as pb
from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option
from ferrum.cli.common.places import top_of
from ferrum.cli.common.progress import PATIENCE_SECONDS, ProgressLine
from ferrum.cli.common.session import Session, cancel_on_signals, with_session
from ferrum.cli.verify import view
from ferrum.client import Ferrum, to_json
from ferrum.client.context import existing_folder


@click.command("verify")
@click.argument("folder", default=".", metavar="[DIR]")
@click.option(
    "--base",
    default="",
    metavar="REF",
    help="Where the change began.  [default: HEAD; or if nothing is uncommitted, main]",
)
@click.option(
    "--test",
    "tests",
    multiple=True,
    metavar="PATH",
    help="A test file, folder or id that the change must make pass; repeat for more.",
)
@click.option("--github", is_flag=True, help="Print the findings as GitHub Actions annotations.")
@json_option
@with_session
async def command(
    session: Session, folder: str, base: str, tests: tuple[str, ...], github: bool, as_json: bool
) -> int:
    """Check that a change really works, whoever made it.

    It runs the tests of the base and of the working tree in the sandbox, compares them test by
    test, and reads the change for ways of faking a pass. Uncommitted and untracked files are part
    of the change. It needs no model, and touches nothing in the repository.

    Exits 0 if the change is verified, and 1 if it is suspect or refused.
    """
    if github and as_json:
        raise click.UsageError("--github and --json both take standard output; choose one")
    here = existing_folder(folder)
    result = await verify(session, top_of(here), base, [str(here / test) for test in tests])
    if as_json:
        print_json(to_json(result))
    else:
        click.echo(view.annotations(result) if github else view.text(result))
    return 0 if result.verdict == pb.VERDICT_VERIFIED else 1


async def verify(
    session: Session, folder: Path, base: str, tests: Sequence[str] = ()
) -> pb.VerifyChangeResponse:
    """With its progress on standard error."""
    context = replace(session.context([folder]), patience=PATIENCE_SECONDS)
    cancel_on_signals()
    async with session.host() as host:
        agent = Ferrum(host, context).agent
        with ProgressLine("verifying") as progress:
            result = await agent.verify_change(base=base, tests=tests)
            while result.verdict == pb.VERDICT_RUNNING:
                progress.update(result.summary.partition(";")[0])
                result = await agent.verify_change(id=result.id)
    return result
