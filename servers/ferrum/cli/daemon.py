"""`ferrum daemon`."""

from contextlib import aclosing

import click

from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option
from ferrum.cli.common.output import show
from ferrum.cli.common.session import Session, with_session
from ferrum.client import to_json
from ferrum.client.daemon import DaemonChannel


@click.group("daemon")
def command() -> None:
    """See or stop the process that holds models and runs.

    It starts when it is first needed, and ends by itself when it has had no work for a while.
    """


@command.command()
@json_option
@with_session
async def status(session: Session, as_json: bool) -> int:
    """Say whether the daemon is running. Exits 1 if it isn't."""
    async with aclosing(DaemonChannel(session.settings.home, session.environ)) as channel:
        ferrum = await channel.running()
        state = await ferrum.daemon.get_status() if ferrum else None
    if as_json:
        print_json({"running": state is not None, **(to_json(state) if state else {})})
    elif state:
        doing = "busy" if state.busy else "idle"
        click.echo(f"The daemon is {doing}: version {state.version}, process {state.pid}.")
    else:
        click.echo("No daemon is running.")
    return 0 if state else 1


@command.command()
@json_option
@with_session
async def stop(session: Session, as_json: bool) -> None:
    """Cancel the daemon's work, and wait until it has ended."""
    async with aclosing(DaemonChannel(session.settings.home, session.environ)) as channel:
        stopped = await channel.stop()
    line = "The daemon has stopped." if stopped else "No daemon was running."
    show({"stopped": stopped}, as_json, [line])
