"""`ferrum disconnect`."""

import click

from ferrum.cli.common.options import json_option
from ferrum.cli.common.session import Session, with_session
from ferrum.cli.setup import options
from ferrum.cli.setup.clients import Client
from ferrum.cli.setup.config import known_configs
from ferrum.cli.setup.report import Report, dry_run_option


@click.command("disconnect")
@options.client_argument
@click.option("--name", help="Remove only the entry of this name.  [default: all of Ferrum's]")
@options.place_options
@dry_run_option
@json_option
@with_session
async def command(
    session: Session,
    client: Client,
    name: str | None,
    project: bool,
    config: str | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Take Ferrum out of an MCP client's settings, after a backup.

    CLIENT is claude-desktop, claude-code, cursor, vscode, codex or gemini.
    """
    target = options.chosen_config(session, client, project, config)
    report = Report(dry_run, as_json)
    removed = [found for found in target.entries if name in (None, found)]
    report.set_servers(target, target.without(removed))
    if not removed:
        report.note(f"{target.path} has no entry of Ferrum's{f' named {name}' if name else ''}.")
    for other in known_configs(session.environ):
        if other.client is client and other.path != target.path and other.recorded:
            report.note(f"Ferrum is also in {other.path}; --config names that file.")
    report.finish(client=client.name, removed=removed, file=str(target.path))
