"""`ferrum merge`."""

import click

from ferrum.api.agent.v1.verify_pb2 import VERDICT_SUSPECT
from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option, root_option
from ferrum.cli.common.output import say
from ferrum.cli.common.parameters import TEXT
from ferrum.cli.common.places import top_of
from ferrum.cli.common.progress import ProgressLine
from ferrum.cli.common.session import Session, with_session
from ferrum.cli.verify import view as verify_view
from ferrum.client import Ferrum, to_json


@click.command("merge")
@click.argument("tasks", nargs=-1, type=TEXT, metavar="[ID]...")
@click.option("--suspect", is_flag=True, help="Take suspect work too, once you have read it.")
@root_option
@json_option
@with_session
async def command(
    session: Session, tasks: tuple[str, ...], suspect: bool, root: str | None, as_json: bool
) -> int:
    """Merge finished tasks into the current branch, and tick their boxes.

    With no ID it takes every verified one. They are merged in a clone first, and your branch
    moves only if that is verified and passes their checks. Exits 1 if it isn't.
    """
    async with session.host() as host:
        agent = Ferrum(host, session.operator([top_of(root or ".")])).agent
        with ProgressLine("merging in a clone, and running its tests"):
            done = await agent.merge_tasks(tasks=tasks, accept_suspect=suspect)
    if as_json:
        print_json(to_json(done))
    else:
        click.echo(verify_view.text(done.verification))
        if done.merged:
            say([f"Merged {', '.join(done.tasks)}, as {done.commit[:10]}.", *done.notes])
        elif done.verification.verdict == VERDICT_SUSPECT:
            say(["Nothing was merged. --suspect takes it all the same."])
        else:
            say(["Nothing was merged."])
    return 0 if done.merged else 1
