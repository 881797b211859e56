"""What the commands share: settings, roots, and how a failure ends the program."""

import asyncio
import io
import json
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, aclosing
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from ferrum.client import CallContext, InvalidArgumentError, NotFoundError, PreconditionError
from ferrum.client.context import OPERATOR, USE, existing_folder
from ferrum.client.errors import LimitExceededError, PermissionDeniedError, UnauthenticatedError
from ferrum.core.failures import explain
from ferrum.core.logs import start_logging
from ferrum.core.settings import Settings
from ferrum.core.text import read_document
from ferrum.core.traces import start_tracing
from ferrum.host.host import Host
from ferrum.host.registry import SERVERS

_WRONG_CALLS = (
    InvalidArgumentError,
    LimitExceededError,
    NotFoundError,
    PermissionDeniedError,
    PreconditionError,
    UnauthenticatedError,
)


def complete_folder(
    context: click.Context, option: click.Parameter, start: str
) -> list[CompletionItem]:
    return [CompletionItem(start, type="dir")]


roots_option = click.option(
    "--root",
    "roots",
    multiple=True,
    metavar="DIR",
    shell_complete=complete_folder,
    help="A folder that tools may work in; repeat for more. "
    "[default: FERRUM_WORKSPACE_ROOTS, else those of `ferrum roots`, else the working folder]",
)
root_option = click.option(
    "--root", metavar="DIR", shell_complete=complete_folder, help="Another repository."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")


@dataclass(frozen=True)
class Session:
    """One run of the program."""

    environ: dict[str, str]
    settings: Settings

    def host(self) -> AbstractAsyncContextManager[Host]:
        return aclosing(Host(self.settings, self.environ))

    def context(self, roots: Sequence[Path | str]) -> CallContext:
        """The context of this caller, in the roots given or else the default ones."""
        return self.context_in(roots or self.settings.workspace_roots or _working_folder())

    def operator(self, roots: Sequence[Path | str]) -> CallContext:
        """The context for what only a person may do. Whoever can open the data folder is one."""
        return replace(self.context_in(roots), scopes=frozenset({USE, OPERATOR}))

    def working_folder(self) -> Path:
        """For a command that is about the folder in which it is typed."""
        if not (folders := _working_folder()):
            raise InvalidArgumentError(
                "/ and the home folder aren't projects; go to one, or name it"
            )
        return folders[0]

    def default_folders(self) -> list[Path]:
        """The working folder, unless it is no project."""
        return _working_folder()

    def context_in(self, roots: Sequence[Path | str]) -> CallContext:
        """The context of this caller, in just these roots."""
        placements = self.settings.placements()
        movable = [name for name in SERVERS if name != "access"]
        for name in placements.keys() - movable:
            raise InvalidArgumentError(
                f"the setting FERRUM_{name.upper()}_ADDRESS names no server that can be placed "
                f"elsewhere; those are {', '.join(movable)}"
            )
        environ = {k: v for k, v in self.environ.items() if k not in self.settings.placing}
        return replace(
            CallContext.local(roots, environ),
            sandbox=self.settings.sandbox,
            model=self.settings.model,
            routing=self.settings.routing,
            placements=placements,
        )


def with_session(command: Callable[..., Awaitable[int | None]]) -> Callable[..., None]:
    """Run an async command with a `Session` as its first argument; exit with what it returns."""

    @click.option("--env-file", metavar="FILE", help="Read variables that aren't set from FILE.")
    @wraps(command)
    def run(env_file: str | None, **arguments: Any) -> None:
        async def main() -> int | None:
            environ = _read_env_file(env_file) | dict(os.environ)
            settings = Settings.load(environ)
            start_logging(settings.log_level)
            start_tracing(settings, environ)
            return await command(Session(environ, settings), **arguments)

        try:
            sys.exit(asyncio.run(main()))
        except (KeyboardInterrupt, asyncio.CancelledError):
            sys.exit(130)
        except (click.ClickException, BrokenPipeError):
            raise
        except Exception as failure:
            error = explain(failure)
            click.echo(f"Error: {error}", err=True)
            if arguments.get("as_json"):
                print_json({"error": str(error)})
            sys.exit(2 if isinstance(error, _WRONG_CALLS) else 1)

    return run


def top_of(folder: Path | str) -> Path:
    """Of the repository that a folder is in; or the folder itself, if there is none."""
    here = existing_folder(folder)
    return next((up for up in (here, *here.parents) if os.path.lexists(up / ".git")), here)


def cancel_on_signals() -> None:
    """A closed terminal or a `kill` cancels the command as Ctrl-C does, so that it cleans up."""
    task = asyncio.current_task()
    if task and sys.platform != "win32":
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # Under nohup, the user has asked for the opposite.
            if signal.getsignal(number) is not signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, task.cancel)


def print_json(document: object) -> None:
    # Bytes, because JSON is UTF-8 whatever the terminal's encoding is.
    click.echo(json.dumps(document, indent=2, ensure_ascii=False).encode())


def _read_env_file(name: str | None) -> dict[str, str]:
    if name is None:
        return {}
    from dotenv.parser import parse_stream

    variables = {}
    for line in parse_stream(io.StringIO(read_document(Path(name)))):
        if line.error:
            raise InvalidArgumentError(f"line {line.original.line} of {name} is not NAME=value")
        if line.key and line.value is not None:
            variables[line.key] = line.value
    return variables


def _working_folder() -> list[Path]:
    """Desktop clients start servers in / or the home folder, which nobody chose as a workspace."""
    try:
        folder = Path.cwd().resolve()
    except FileNotFoundError:
        return []
    return (
        [] if folder == folder.parent or Path.home().resolve().is_relative_to(folder) else [folder]
    )
