"""`ferrum completion`."""

from pathlib import Path

import click
from click.shell_completion import get_completion_class

from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option
from ferrum.cli.common.session import Session, with_session
from ferrum.cli.setup import shells
from ferrum.cli.setup.report import Report, dry_run_option
from ferrum.client import InvalidArgumentError


@click.command("completion")
@click.argument("shell", required=False, type=click.Choice(shells.SHELLS, case_sensitive=False))
@click.option("--install", is_flag=True, help="Have every new shell load it.")
@dry_run_option
@json_option
@with_session
async def command(
    session: Session, shell: str | None, install: bool, dry_run: bool, as_json: bool
) -> None:
    """Print or install the script that completes commands, clients, servers and tools.

    The shell is the one in $SHELL, unless you name another.
    """
    shell = shell or Path(session.environ.get("SHELL", "")).name
    if shell not in shells.SHELLS or not (kind := get_completion_class(shell)):
        raise InvalidArgumentError(f"name a shell: {', '.join(shells.SHELLS)}")
    program = click.get_current_context().find_root().command
    script = kind(program, {}, "ferrum", "_FERRUM_COMPLETE").source()
    if install:
        report = Report(dry_run, as_json)
        for change in shells.install(shell, script, session.environ):
            report.change(change)
        report.next_step(f"Completion works in each new {shell}.")
        report.finish(shell=shell)
    elif as_json:
        print_json({"shell": shell, "script": script})
    else:
        click.echo(script, nl=False)
