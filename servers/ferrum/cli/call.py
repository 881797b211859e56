"""`ferrum call`."""

import sys

import click

from ferrum.cli.common.embeddings import finishing_download
from ferrum.cli.common.interrupts import interruptible
from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.names import tool_argument
from ferrum.cli.common.options import json_option, roots_option
from ferrum.cli.common.session import Session, with_session
from ferrum.client import Ferrum
from ferrum.host.arguments import parse_arguments
from ferrum.host.catalogue import Catalogue
from ferrum.host.registry import SERVERS


@click.command("call")
@tool_argument
@click.argument("arguments", default="{}", metavar="[JSON]")
@roots_option
@json_option
@with_session
@finishing_download
async def command(
    session: Session, tool: str, arguments: str, roots: tuple[str, ...], as_json: bool
) -> None:
    """Call one tool and print its result as JSON.

    JSON is an object of arguments, or - to read one from standard input. The call waits for the
    work to end, however long that takes. In a project's folder it works there, whatever roots are
    saved.

    \b
    ferrum call grep '{"pattern": "def main", "glob": "*.py"}'
    """
    found = Catalogue.of(SERVERS).find(tool)
    with interruptible():
        parsed = parse_arguments(sys.stdin.buffer.read() if arguments == "-" else arguments)
    # The saved roots are for desktop clients, which have no working folder.
    here = [] if "FERRUM_WORKSPACE_ROOTS" in session.environ else session.default_folders()
    context = session.context(roots or here)
    async with session.host() as host:
        print_json(await found.call(Ferrum(host, context), parsed))
