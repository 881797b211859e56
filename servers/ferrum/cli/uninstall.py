"""`ferrum uninstall`."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from importlib import metadata
from pathlib import Path

import click

from ferrum.cli.common.options import json_option
from ferrum.cli.common.session import Session, with_session
from ferrum.cli.setup import shells
from ferrum.cli.setup.clients import Folders
from ferrum.cli.setup.config import known_configs
from ferrum.cli.setup.report import Report, dry_run_option
from ferrum.client import FerrumError
from ferrum.client.daemon import DaemonChannel
from ferrum.core.failures import explain
from ferrum.core.settings import user_file

_DISTRIBUTION = "ferrum-platform"


@click.command("uninstall")
@dry_run_option
@json_option
@with_session
async def command(session: Session, dry_run: bool, as_json: bool) -> int:
    """Take Ferrum out of every client and shell, and stop the daemon.

    It deletes no data, and says where that is and how to remove the program. Exits 1 if something
    couldn't be undone.
    """
    report, problems = Report(dry_run, as_json), list[str]()
    for config in known_configs(session.environ):
        with _going_on(problems):
            report.set_servers(config, config.without(config.entries))
    for shell in shells.SHELLS:
        with _going_on(problems):
            for change in shells.uninstall(shell, session.environ):
                report.change(change)
    with _going_on(problems):
        async with aclosing(DaemonChannel(session.settings.home, session.environ)) as daemon:
            if await (daemon.running() if dry_run else daemon.stop()):
                report.note("The daemon would stop." if dry_run else "The daemon has stopped.")

    kept = {label: str(path) for label, path in _places(session).items() if path.exists()}
    for label, path in kept.items():
        report.note(f"Your {label.replace('_', ' ')} will stay in {path}")
    if session.settings.database_url:
        report.note("Your tables will stay in PostgreSQL, in the schemas named ferrum_*.")
    report.note("If you installed the .mcpb extension, remove it in Claude Desktop's settings.")
    report.note(f"To remove the program, run: {_removal()}")
    for problem in problems:
        click.echo(f"Error: {problem}", err=True)
    report.finish(kept=kept, remove_program=_removal(), problems=problems)
    return 1 if problems else 0


@contextmanager
def _going_on(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except (FerrumError, OSError) as error:
        problems.append(str(explain(error)))


def _places(session: Session) -> dict[str, Path]:
    folders = Folders(session.environ)
    cache = folders.named("XDG_CACHE_HOME", folders.home / ".cache")
    hub = folders.named("HF_HUB_CACHE", folders.named("HF_HOME", cache / "huggingface") / "hub")
    return {
        "data": session.settings.home,
        "settings": user_file(session.environ),
        "converted_models": session.settings.model_cache,
        "downloaded_models": hub,
    }


def _removal() -> str:
    """The command of whichever tool installed this Ferrum."""
    prefix, python = Path(sys.prefix), shlex.quote(sys.executable)
    if (prefix / "uv-receipt.toml").exists():
        return f"uv tool uninstall {_DISTRIBUTION}"
    if (prefix / "pipx_metadata.json").exists():
        return f"pipx uninstall {_DISTRIBUTION}"
    if (metadata.distribution(_DISTRIBUTION).read_text("INSTALLER") or "").strip() == "uv":
        return f"uv pip uninstall --python {python} {_DISTRIBUTION}"
    return f"{python} -m pip uninstall {_DISTRIBUTION}"
