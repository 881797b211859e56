"""`ferrum diff`."""

import click

from ferrum.cli.common.options import json_option, root_option
from ferrum.cli.common.output import show_patch
from ferrum.cli.common.parameters import TEXT
from ferrum.cli.common.places import top_of
from ferrum.cli.common.session import Session, with_session
from ferrum.client import Ferrum


@click.command("diff")
@click.argument("task", type=TEXT, metavar="ID")
@root_option
@json_option
@with_session
async def command(session: Session, task: str, root: str | None, as_json: bool) -> None:
    """Show the latest work on a task, also if it failed. Piped, it is a patch for `git apply`.

    ID is the task's id, or its place in the latest run, such as T1.
    """
    async with session.host() as host:
        work = await Ferrum(host, session.context([top_of(root or ".")])).agent.get_work(task=task)
    show_patch(work, as_json, work.patch)
