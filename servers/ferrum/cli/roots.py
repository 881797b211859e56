"""`ferrum roots`."""

import os
from collections.abc import Callable, Iterator

import click

from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option
from ferrum.cli.common.session import Session, with_session
from ferrum.cli.setup import entry, options, variables
from ferrum.cli.setup.config import Config, known_configs
from ferrum.cli.setup.document import Document
from ferrum.cli.setup.files import Change
from ferrum.cli.setup.report import Report, dry_run_option
from ferrum.client import FerrumError, InvalidArgumentError, NotFoundError
from ferrum.core.settings import user_file

_KEY = "workspace_roots"

_folders_argument = click.argument(
    "folders", nargs=-1, required=True, type=options.FOLDER, metavar="DIR..."
)


@click.group("roots")
def command() -> None:
    """Choose the folders that Claude Desktop, Cursor and VS Code may work in.

    They are also the default of `ferrum mcp` and `ferrum call`, but not of `ferrum serve`.
    """


@command.command("list")
@json_option
@with_session
async def list_roots(session: Session, as_json: bool) -> None:
    """List the saved roots, and those that a client's entry has instead."""
    saved = _saved(_settings(session))
    clients = [
        {"client": config.client.name, "name": name, "file": str(config.path), "roots": roots}
        for config in _readable_configs(session)
        for name, found in config.entries.items()
        if (roots := entry.local_roots(found))
    ]
    if as_json:
        print_json({"roots": saved, "clients": clients})
        return
    for root in saved:
        click.echo(root if os.path.isdir(_resolved(root)) else f"{root} (missing)")
    for own in clients:
        click.echo(f"{own['client']} has its own in {own['file']}: {', '.join(own['roots'])}")
    if not (saved or clients):
        click.echo("There are no roots; add one with `ferrum roots add DIR`.", err=True)


@command.command()
@_folders_argument
@dry_run_option
@json_option
@with_session
async def add(session: Session, folders: tuple[str, ...], dry_run: bool, as_json: bool) -> None:
    """Let tools work in these folders."""
    new = [str(folder) for folder in options.existing_folders(folders)]
    if odd := [folder for folder in new if os.pathsep in folder]:
        raise InvalidArgumentError(f"a saved root can't have {os.pathsep} in it, as {odd[0]} does")

    def revise(roots: list[str]) -> list[str]:
        return roots + [folder for folder in new if folder not in map(_resolved, roots)]

    _revise(session, revise, Report(dry_run, as_json))


@command.command()
@_folders_argument
@dry_run_option
@json_option
@with_session
async def remove(session: Session, folders: tuple[str, ...], dry_run: bool, as_json: bool) -> None:
    """Stop tools from working in these folders. Nothing in them is touched."""
    unwanted = [_resolved(folder) for folder in folders]
    roots = _saved(_settings(session))
    for config in _desktop_configs(session):
        roots += [root for e in config.entries.values() for root in entry.local_roots(e)]
    if absent := [folder for folder in unwanted if folder not in map(_resolved, roots)]:
        raise NotFoundError(f"{absent[0]} is not a root; `ferrum roots list` shows them")

    def revise(roots: list[str]) -> list[str]:
        return [root for root in roots if _resolved(root) not in unwanted]

    _revise(session, revise, Report(dry_run, as_json))


def _revise(session: Session, revise: Callable[[list[str]], list[str]], report: Report) -> None:
    settings = _settings(session)
    roots = revise(_saved(settings))
    if roots != _saved(settings):
        report.change(Change(settings.file, settings.text_for(settings.data | {_KEY: roots})))
    # An entry's own roots hide the saved ones, so they must change too.
    for config in _desktop_configs(session):
        revised = {}
        for name, found in config.entries.items():
            if (own := entry.local_roots(found)) and (wanted := revise(own)) != own:
                revised[name] = entry.with_roots(config.client, found, wanted)
                if roots and not wanted:
                    report.note(f"{config.client.title} is left with the saved roots.")
        if revised:
            report.set_servers(config, config.servers | revised)
    if session.environ.get(variables.ROOTS):
        report.note(f"Where {variables.ROOTS} is set, as it is here, it wins over the saved roots.")
    if report.changes:
        report.next_step("Restart your MCP client, which reads the roots when it starts.")
    else:
        report.note("Nothing needed to change.")
    report.finish(roots=roots)


def _settings(session: Session) -> Document:
    return Document(user_file(session.environ), is_toml=True)


def _saved(settings: Document) -> list[str]:
    saved = settings.data.get(_KEY, [])
    roots = saved if isinstance(saved, list) else str(saved).split(os.pathsep)
    return [str(root) for root in roots if root]


def _resolved(root: str) -> str:
    return os.path.realpath(os.path.expanduser(root))


def _desktop_configs(session: Session) -> list[Config]:
    return [c for c in _readable_configs(session) if not (c.client.in_terminal or c.in_project)]


def _readable_configs(session: Session) -> Iterator[Config]:
    """A broken file matters only if Ferrum is known to be in it."""
    for config in known_configs(session.environ):
        try:
            if config.entries:
                yield config
        except FerrumError:
            if config.recorded:
                raise
