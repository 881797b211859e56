"""`ferrum merge`."""

import click

from ferrum.api.agent.v1.verify_pb2 import VERDICT_SUSPECT
from ferrum.cli import verify_view
from ferrum.cli.job_view import say
from ferrum.cli.memory_options import TEXT
from ferrum.cli.session import Session, json_option, print_json, top_of, with_session
from ferrum.client import Ferrum, to_json


@click.command("merge")
@click.argument("tasks", nargs=-1, type=TEXT, metavar="[TASK]...")
@click.option("--suspect", is_flag=True, help="Take suspect work too, once you have read it.")
@click.option("--root", default=".", metavar="DIR", help="The repository.")
@json_option
@with_session
async def command(
    session: Session, tasks: tuple[str, ...], suspect: bool, root: str, as_json: bool
) -> int:
    """Merge finished tasks into the current branch, and tick their boxes.

    With no TASK it takes every verified one. They are merged in a clone first, and your branch
    moves only if that is verified and passes their checks. Exits 1 if it isn't.
    """
    async with session.host() as host:
        agent = Ferrum(host, session.operator([top_of(root)])).agent
        done = await agent.merge_tasks(tasks=tasks, accept_suspect=suspect)
    if as_json:
        print_json(to_json(done))
    else:
        click.echo(verify_view.text(done.verification))
        if done.merged:
            say([f"Merged {', '.join(done.tasks)}, as {done.commit[:10]}.", *done.notes])
        else:
            doubt = done.verification.verdict == VERDICT_SUSPECT
            say(["Nothing was merged." + " --suspect takes it all the same." * doubt])
    return 0 if done.merged else 1
