"""`ferrum diff`."""

import sys

import click

from ferrum.cli.job_view import say
from ferrum.cli.memory_options import TEXT
from ferrum.cli.session import Session, json_option, print_json, top_of, with_session
from ferrum.client import Ferrum, to_json


@click.command("diff")
@click.argument("task", type=TEXT)
@click.option("--root", default=".", metavar="DIR", help="The repository.")
@json_option
@with_session
async def command(session: Session, task: str, root: str, as_json: bool) -> None:
    """Show the latest work on a task, also if it failed. Piped, it is a patch for `git apply`."""
    async with session.host() as host:
        work = await Ferrum(host, session.context([top_of(root)])).agent.get_work(task=task)
    if as_json:
        print_json(to_json(work))
    elif sys.stdout.isatty():
        say(work.patch.decode(errors="replace").splitlines())
    else:
        click.echo(work.patch, nl=False)
