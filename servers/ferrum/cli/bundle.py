"""`ferrum bundle`."""

import os
import zipfile
from pathlib import Path

import click

from ferrum.cli.common.names import servers_argument
from ferrum.cli.common.options import json_option
from ferrum.cli.common.output import show
from ferrum.cli.common.session import Session, with_session
from ferrum.cli.setup import bundle, options
from ferrum.cli.setup.files import replace_file
from ferrum.client import InvalidArgumentError


@click.command("bundle")
@servers_argument
@click.option(
    "--root",
    "roots",
    multiple=True,
    type=options.FOLDER,
    metavar="DIR",
    help="A folder that the extension's settings start with; repeat for more.",
)
@click.option(
    "-o",
    "--output",
    default="ferrum.mcpb",
    show_default=True,
    type=click.Path(dir_okay=False),
    help="The file to write.",
)
@json_option
@with_session
async def command(
    session: Session, servers: tuple[str, ...], roots: tuple[str, ...], output: str, as_json: bool
) -> None:
    """Write an .mcpb extension for Claude Desktop, as an alternative to `ferrum connect`.

    It starts this installation of Ferrum, so it is for this machine only.
    """
    choice = options.choose(servers, roots)
    file = Path(os.path.realpath(os.path.expanduser(output)))
    if not file.parent.is_dir():
        raise InvalidArgumentError(f"the folder {file.parent} does not exist")
    if file.exists() and not (file.suffix.lower() == ".mcpb" and zipfile.is_zipfile(file)):
        raise InvalidArgumentError(f"{file} exists and is not a bundle; choose another --output")
    replace_file(file, bundle.pack(choice))
    notes = [
        f"{name} is a secret, so it was left out; keep it in a file and add --env-file FILE."
        for name in choice.secrets
        if name != bundle.ASKED_FOR
    ]
    lines = [f"Wrote {file}", *notes, "Open it with Claude Desktop to install it."]
    show({"file": str(file), "notes": notes}, as_json, lines)
