"""`ferrum machine`."""

import os
import stat
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import click

from ferrum.api.machines.v1 import machines_pb2 as pb
from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option, page_options, root_option
from ferrum.cli.common.output import show
from ferrum.cli.common.paging import say_more
from ferrum.cli.common.parameters import SPAN, Span
from ferrum.cli.common.progress import ProgressLine
from ferrum.cli.common.session import Session, with_session
from ferrum.cli.machine import view
from ferrum.client import Ferrum, to_json

_ACTIONS = {
    "start": "Start a stopped machine.",
    "stop": "End a machine's processes, and keep its files.",
    "reboot": "Stop a machine and start it again.",
    "pause": "Freeze a machine's processes.",
    "unpause": "Let a paused machine go on.",
    "suspend": "Freeze a machine and, if it is a VM, write it to disk.",
    "resume": "Let a suspended machine go on.",
    "resize": "Give a machine another size. An active one reboots.",
    "delete": "Remove a machine, with its files.",
}
_STATES = [name.removeprefix("STATE_").lower() for name in pb.State.keys()[1:]]
_STDIN_BYTES = 4_000_004
"""Enough to pass the limit in any script, so that nothing is cut unnoticed."""

_machine = click.argument("id", metavar="MACHINE")


@click.group("machine")
def command() -> None:
    """Keep sandboxes and VMs that last between commands. MACHINE is a name or an id."""


@command.command()
@click.argument("name")
@click.option("--driver", help="local or openstack.  [default: local]")
@click.option("--size", help="small, medium or large; or a flavor.  [default: medium]")
@click.option("--image", help="The OpenStack image to boot.")
@click.option("--from", "snapshot", metavar="SNAPSHOT", help="Begin with a snapshot's files.")
@click.option(
    "--idle",
    "idle_seconds",
    type=Span(0, 365 * 86400, whole=True),
    help="Stop it after so long unused; 0 for never.  [default: 4h]",
)
@click.option("--delete-when-idle", is_flag=True, help="Delete it then, instead.")
@root_option
@json_option
@with_session
async def create(session: Session, root: str | None, as_json: bool, **wanted: Any) -> int:
    """Create a machine. A local one is bound by this folder's policy."""
    async with session.host() as host:
        ferrum = Ferrum(host, session.context_in([root] if root else session.default_folders()))
        return await _settle(ferrum, (await ferrum.machines.create_machine(**wanted)).id, as_json)


def _add_action(action: str, help: str) -> None:
    async def act(
        session: Session, id: str, as_json: bool, size: str = "", hard: bool = False
    ) -> int:
        move = pb.ACTION_HARD_REBOOT if hard else pb.Action.Value(f"ACTION_{action.upper()}")
        async with _connected(session) as ferrum:
            begun = await ferrum.machines.act_on_machine(id=id, action=move, size=size)
            return await _settle(ferrum, begun.id, as_json)

    made = json_option(with_session(act))
    if action == "resize":
        made = click.argument("size")(made)
    if action == "reboot":
        made = click.option("--hard", is_flag=True, help="Without asking its processes to end.")(
            made
        )
    command.command(action, help=help)(_machine(made))


for _action, _help in _ACTIONS.items():
    _add_action(_action, _help)


@command.command("list")
@click.option("--state", type=click.Choice(_STATES, case_sensitive=False), help="Only these.")
@page_options(100, 1000)
@json_option
@with_session
async def list_(
    session: Session, state: str | None, limit: int, page_token: str, as_json: bool
) -> None:
    """List the machines, newest first."""
    wanted = pb.State.Value(f"STATE_{(state or 'unspecified').upper()}")
    async with _connected(session) as ferrum:
        page = await ferrum.machines.list_machines(state=wanted, limit=limit, page_token=page_token)
    show(page, as_json, [view.machines(to_json(page)["machines"])])
    say_more(page)


@command.command("show")
@_machine
@json_option
@with_session
async def show_(session: Session, id: str, as_json: bool) -> None:
    """Show a machine, what it can do next, and its action log."""
    async with _connected(session) as ferrum:
        machine = to_json(await ferrum.machines.get_machine(id=id))
    show(machine, as_json, [view.detail(machine)])


@command.command(context_settings={"allow_interspersed_args": False})
@click.option("--in", "folder", metavar="FOLDER", help="Run it there.  [default: the home folder]")
@click.option("--env", multiple=True, metavar="NAME=VALUE", help="A variable; repeatable.")
@click.option("--timeout", "timeout_seconds", type=SPAN, help="When to stop it.  [default: 2m]")
@click.option("-i", "--stdin", is_flag=True, help="Pass on standard input: up to 1 MB of text.")
@_machine
@click.argument("argv", nargs=-1, required=True, metavar="COMMAND...")
@json_option
@with_session
async def run(
    session: Session,
    argv: tuple[str, ...],
    env: tuple[str, ...],
    stdin: bool,
    as_json: bool,
    **asked: Any,
) -> int:
    """Run a command, and exit 0 if it does. Options go before MACHINE; a pipe needs -i."""
    if not all("=" in pair for pair in env):
        raise click.BadParameter("use NAME=VALUE", param_hint="--env")
    variables = {name: value for name, _, value in (pair.partition("=") for pair in env)}
    if stdin or (sys.stdin and stat.S_ISREG(os.fstat(0).st_mode)):
        try:
            asked["stdin"] = sys.stdin.buffer.read(_STDIN_BYTES).decode()
        except UnicodeDecodeError:
            raise click.UsageError("standard input isn't UTF-8; use copy-in") from None
    async with _connected(session) as ferrum:
        result = await ferrum.machines.run_command(
            argv=argv[1:] if argv[0] == "--" else argv, environment=variables, **asked
        )
    if as_json:
        print_json(to_json(result))
    else:
        click.echo(result.stdout.encode(), nl=False)
        click.echo(result.stderr.encode(), nl=False, err=True)
        if not result.HasField("exit_code"):
            late = result.status == pb.COMMAND_STATUS_TIMED_OUT
            why = "its time ran out; see --timeout" if late else "see `ferrum machine show`"
            click.echo(f"It was killed: {why}.", err=True)
        elif result.exit_code:
            click.echo(f"It exited with {result.exit_code}.", err=True)
    return 0 if result.HasField("exit_code") and not result.exit_code else 1


@command.command("copy-in")
@_machine
@click.argument("path", type=click.Path(exists=True))
@click.argument("to", default="")
@json_option
@with_session
async def copy_in(session: Session, id: str, path: str, to: str, as_json: bool) -> None:
    """Copy a file or folder into the machine's folder TO, by default its home."""
    real = os.path.realpath(path)
    is_contents = os.path.basename(path.rstrip("/")) in (os.curdir, os.pardir)
    root, name = (real, os.curdir) if is_contents else os.path.split(real)
    async with _connected(session, root) as ferrum:
        copied = to_json(await ferrum.machines.copy_in(id=id, path=name, to=to))
    show(copied, as_json, [view.copied(copied)])


@command.command("copy-out")
@_machine
@click.argument("path")
@click.argument("to", default=".", type=click.Path(file_okay=False))
@click.option("--overwrite", is_flag=True, help="Replace files that exist.")
@json_option
@with_session
async def copy_out(session: Session, to: str, as_json: bool, **asked: Any) -> None:
    """Copy a file or folder of the machine into the folder TO, by default this one."""
    folder = Path(to).resolve()
    root = next(above for above in (folder, *folder.parents) if above.is_dir())
    async with _connected(session, str(root)) as ferrum:
        copied = to_json(await ferrum.machines.copy_out(to=str(folder), **asked))
    show(copied, as_json, [view.copied(copied)])


@command.command()
@_machine
@click.argument("name", default="")
@json_option
@with_session
async def snapshot(session: Session, id: str, name: str, as_json: bool) -> None:
    """Save a machine's disk, for `create --from`."""
    async with _connected(session) as ferrum:
        taken = to_json(await ferrum.machines.create_snapshot(id=id, name=name))
    later = "" if taken["ready"] else " is being taken; see `ferrum machine snapshots`"
    show(taken, as_json, [taken["snapshot_id"] + later])


@command.command()
@click.option("--delete", metavar="SNAPSHOT", help="Delete this one first.")
@json_option
@with_session
async def snapshots(session: Session, delete: str | None, as_json: bool) -> None:
    """List the snapshots, or delete one."""
    async with _connected(session) as ferrum:
        if delete:
            await ferrum.machines.delete_snapshot(snapshot_id=delete)
        kept = to_json(await ferrum.machines.list_snapshots())
    show(kept, as_json, [view.snapshots(kept["snapshots"])])


@asynccontextmanager
async def _connected(session: Session, *roots: str) -> AsyncIterator[Ferrum]:
    async with session.host() as host:
        yield Ferrum(host, session.operator(roots))


async def _settle(ferrum: Ferrum, id: str, as_json: bool) -> int:
    """Ctrl-C ends the wait, and not the action."""
    with ProgressLine("waiting for the machine"):
        while (machine := await ferrum.machines.get_machine(id=id, wait_seconds=3600)).task:
            pass
    show(machine, as_json, [view.headline(to_json(machine))])
    return int(machine.state == pb.STATE_ERROR)
