"""One run of a command: its settings, its caller, and how it ends."""

import asyncio
import io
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
from google.protobuf.message import Message

from ferrum.cli.common.json_output import print_json_error
from ferrum.cli.common.output import say
from ferrum.cli.common.parameters import NOT_TEXT
from ferrum.client import (
    CallContext,
    FerrumError,
    InvalidArgumentError,
    NotFoundError,
    PreconditionError,
)
from ferrum.client.context import OPERATOR, USE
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


INTERRUPTED = 130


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
        if strangers := sorted(placements.keys() - movable):
            name = strangers[0]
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
            message, code = "interrupted", INTERRUPTED
        except (click.ClickException, click.Abort, BrokenPipeError):
            raise
        except Exception as failure:
            error = _explained(failure)
            message, code = str(error), 2 if isinstance(error, _WRONG_CALLS) else 1
            say([f"Error: {message}"], err=True)
        if arguments.get("as_json"):
            print_json_error(message)
        sys.exit(code)

    return run


def cancel_on_signals() -> None:
    """A closed terminal or a `kill` cancels the command as Ctrl-C does, so that it cleans up."""
    task = asyncio.current_task()
    if task and sys.platform != "win32":
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # Under nohup, the user has asked for the opposite.
            if signal.getsignal(number) is not signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, task.cancel)


def was_cancelled() -> bool:
    """For a command that has caught its cancellation, to say how far it came."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def fields_of(request: Message) -> dict[str, Any]:
    """A request, as the arguments of a client's method. One that is empty may be a required one."""
    return {
        field.name: getattr(request, field.name)
        for field in request.DESCRIPTOR.fields
        if not field.has_presence or request.HasField(field.name)
    }


def _explained(failure: Exception) -> FerrumError:
    if isinstance(failure, UnicodeEncodeError) and failure.encoding == "utf-8":
        # No request can hold an argument or a file's name that came with such bytes.
        return InvalidArgumentError(f"{failure.object!a:.80} {NOT_TEXT}")
    return explain(failure)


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
