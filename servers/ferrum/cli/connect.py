"""`ferrum connect`."""

import re
import stat
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import click

from ferrum.cli.common.names import servers_argument
from ferrum.cli.common.options import json_option
from ferrum.cli.common.session import Session, with_session
from ferrum.cli.setup import entry, options, variables
from ferrum.cli.setup.clients import Client
from ferrum.cli.setup.config import Config
from ferrum.cli.setup.entry import DEFAULT_NAME, Choice, Entry
from ferrum.cli.setup.report import Report, dry_run_option
from ferrum.client import InvalidArgumentError

# Gemini splits a name at underscores, and Cursor drops tools whose full name is long.
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9-]{0,23}")


@click.command("connect")
@options.client_argument
@servers_argument
@click.option(
    "--root",
    "roots",
    multiple=True,
    type=options.FOLDER,
    metavar="DIR",
    help="A folder that tools may work in; repeat for more. [default: for a terminal client, the "
    "folder that it starts in; else those of `ferrum roots`]",
)
@click.option(
    "--connect",
    "address",
    default="",
    metavar="ADDRESS",
    help="Use the tools of the `ferrum serve` at ADDRESS, with the token in FERRUM_TOKEN.",
)
@click.option("--name", default=DEFAULT_NAME, show_default=True, help="The entry's name.")
@click.option(
    "--env",
    "stated",
    multiple=True,
    metavar="NAME[=VALUE]",
    help="Write a variable into the entry, even a secret one; repeat for more.",
)
@options.place_options
@dry_run_option
@json_option
@with_session
async def command(
    session: Session,
    client: Client,
    servers: tuple[str, ...],
    roots: tuple[str, ...],
    address: str,
    name: str,
    stated: tuple[str, ...],
    project: bool,
    config: str | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Add Ferrum to an MCP client's settings, after a backup.

    CLIENT is claude-desktop, claude-code, cursor, vscode, codex or gemini. With no SERVER it gets
    the everyday tools. Run it again to change the entry. An --env-file is named in the entry, so
    keys can stay in that file.
    """
    if not _NAME.fullmatch(name):
        raise InvalidArgumentError(
            f"{name!r} won't do as a name; use up to 24 letters, digits or -"
        )
    choice = options.choose(servers, roots, address, stated)
    target = options.chosen_config(session, client, project, config)
    if project and not (choice.roots or address):
        choice = replace(choice, roots=[Path.cwd().resolve()])
    new = entry.build(client, choice, _old_entry(target, name))

    report = Report(dry_run, as_json)
    changed = report.set_servers(target, target.servers | {name: new})
    for note in _notes(session, target, choice, new):
        report.note(note)
    if changed:
        report.next_step(f"{client.next_step} `ferrum doctor` checks the set-up.")
    else:
        report.note(f"{client.title} is connected already, in {target.path}.")
    report.finish(client=client.name, name=name, file=str(target.path))


def _old_entry(config: Config, name: str) -> Entry:
    if name != DEFAULT_NAME and name in config.servers.keys() - config.entries.keys():
        raise InvalidArgumentError(f"{name} in {config.path} is another server; use another --name")
    old = config.servers.get(name)
    return old if isinstance(old, dict) else {}


def _default_roots(session: Session, client: Client) -> str:
    if client.in_terminal:
        return f"Ferrum will work in the folder where you start {client.title}."
    if saved := session.settings.workspace_roots:
        return f"Ferrum will work in the saved roots: {', '.join(map(str, saved))}."
    return "Ferrum has no folder to work in yet; give it one with `ferrum roots add DIR`."


def _notes(session: Session, config: Config, choice: Choice, new: Entry) -> Iterator[str]:
    client = config.client
    if config.flaw:
        yield config.flaw
    if not (choice.roots or choice.address):
        yield _default_roots(session, client)
    if new.get("required"):
        yield (
            f"{client.title} waits for Ferrum, and won't start if Ferrum can't; "
            "`required = false` in the entry changes that."
        )
    for name in choice.secrets:
        if name == variables.TOKEN and session.settings.token and name not in session.environ:
            continue  # it is in the user's ferrum.toml
        remedy = f"add --env {name} to write it, or keep it in a file and add --env-file FILE"
        if name not in new["env"] and not client.forward_key:
            yield f"{name} is a secret, so it wasn't written; {remedy}."
        elif entry.environment(client, new, {}).get(name, "") == "":
            yield f"{name} must be set where {client.title} starts; else {remedy}."
    if any(variables.is_secret(*pair) for pair in choice.stated.items()):
        if config.in_project:
            yield f"{config.path} gets a secret; don't commit it."
        elif config.path.exists() and config.path.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH):
            yield f"{config.path} gets a secret that others may read; give it mode 600."
    if "archive-v0" in entry.program().parts:
        yield "This Ferrum is in uv's cache, which may be cleared; use `uv tool install` instead."
