"""The arguments that `connect`, `disconnect` and `bundle` share, and their checks."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import click

from ferrum.cli.common.session import Session
from ferrum.cli.setup import variables
from ferrum.cli.setup.clients import CLIENTS, Client, Folders
from ferrum.cli.setup.config import Config
from ferrum.cli.setup.entry import Choice
from ferrum.client import CallContext, InvalidArgumentError
from ferrum.client.remote import Remote
from ferrum.host.registry import server_named

Command = TypeVar("Command", bound=Callable[..., Any])

FOLDER = click.Path(file_okay=False, readable=False)

client_argument = click.argument(
    "client",
    metavar="CLIENT",
    type=click.Choice(list(CLIENTS), case_sensitive=False),
    callback=lambda context, parameter, name: CLIENTS.get(name),
)


def place_options(command: Command) -> Command:
    project = click.option(
        "--project", is_flag=True, help="Use the settings of the project in the working folder."
    )
    config = click.option(
        "--config",
        type=click.Path(dir_okay=False, readable=False),
        metavar="FILE",
        help="Use this settings file, such as that of another profile.",
    )
    return project(config(command))


def chosen_config(session: Session, client: Client, project: bool, file: str | None) -> Config:
    if project and file:
        raise InvalidArgumentError("give --project or --config, not both")
    if file:
        return Config(client, Path(os.path.abspath(os.path.expanduser(file))), session.environ)
    if not project:
        return Config(client, client.user_file(Folders(session.environ)), session.environ)
    if not client.project_file:
        raise InvalidArgumentError(f"{client.title} has no settings for a project; use --root DIR")
    folder = Path.cwd().resolve()
    if Folders(session.environ).home.resolve().is_relative_to(folder):
        raise InvalidArgumentError(f"{folder} is not a project; run this in the project's folder")
    path = folder / client.project_file
    if not Path(os.path.realpath(path)).is_relative_to(folder):
        raise InvalidArgumentError(
            f"{path} is a link that leads out of the project; if you mean it, use --config"
        )
    return Config(client, path, session.environ, in_project=True)


def choose(
    servers: Sequence[str], roots: Sequence[str], address: str = "", stated: Iterable[str] = ()
) -> Choice:
    """What the running command's arguments ask for. Raises InvalidArgumentError."""
    # The entry names an --env-file and copies nothing from it, so these are the process's own.
    environ = dict(os.environ)
    env_file = click.get_current_context().params["env_file"]
    if address:
        _check_remote(address, servers, roots)
    elif not roots:
        roots = [root for root in environ.get(variables.ROOTS, "").split(os.pathsep) if root]
    return Choice(
        servers=list(dict.fromkeys(server_named(name).name for name in servers)),
        roots=[PurePosixPath(root) for root in roots] if address else existing_folders(roots),
        address=address,
        env_file=Path(os.path.abspath(env_file)) if env_file else None,
        stated=dict(_variable(text, environ) for text in stated),
        environ=environ,
    )


def existing_folders(names: Iterable[str]) -> tuple[Path, ...]:
    """Absolute, and each once. Raises InvalidArgumentError."""
    if "" in (names := list(names)):
        raise InvalidArgumentError("a root can't be empty; for the working folder, write .")
    return CallContext.local(names, {}).roots


def _check_remote(address: str, servers: Sequence[str], roots: Sequence[str]) -> None:
    """Refuse now what `ferrum mcp` would refuse later, where nobody sees it."""
    if not (remote := Remote(address, token="unused")).is_http:
        remote.grpc_target()
    elif remote.mcp_url() and (servers or roots):
        raise InvalidArgumentError(
            "a URL takes no SERVER or --root; name a server in it, as in /coding/mcp, "
            "or connect to the gRPC address"
        )
    if relative := [root for root in roots if not root.startswith("/")]:
        raise InvalidArgumentError(f"{relative[0]!r} must be an absolute path on the remote server")


def _variable(text: str, environ: Mapping[str, str]) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not (name.isascii() and name.isidentifier()):
        raise InvalidArgumentError("--env takes NAME or NAME=VALUE")
    if not has_value and name not in environ:
        raise InvalidArgumentError(f"{name} isn't set; set it, or write --env {name}=VALUE")
    return name, value if has_value else environ[name]
