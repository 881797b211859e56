"""`ferrum call`."""

import json
import sys
from typing import Any

import click

from ferrum.cli.names import tool_argument
from ferrum.cli.session import Session, json_option, print_json, roots_option, with_session
from ferrum.client import Ferrum, InvalidArgumentError
from ferrum.core.text import decode
from ferrum.host.catalogue import Catalogue
from ferrum.host.registry import SERVERS


@click.command("call")
@tool_argument
@click.argument("arguments", default="{}", metavar="[JSON]")
@roots_option
@json_option
@with_session
async def command(
    session: Session, tool: str, arguments: str, roots: tuple[str, ...], as_json: bool
) -> None:
    """Call one tool and print its result as JSON.

    JSON is an object of arguments, or - to read one from standard input. The call waits for the
    work to end, however long that takes.

    \b
    ferrum call grep '{"pattern": "def main", "glob": "*.py"}'
    """
    found = Catalogue.of(SERVERS).find(tool)
    parsed = _parse(_standard_input() if arguments == "-" else arguments)
    context = session.context(roots)
    async with session.host() as host:
        print_json(await found.call(Ferrum(host, context), parsed))


def _standard_input() -> str:
    if (text := decode(sys.stdin.buffer.read())) is None:
        raise InvalidArgumentError("standard input is binary, not JSON")
    return text.content


def _parse(arguments: str) -> dict[str, Any]:
    try:
        parsed = json.loads(arguments)
    except RecursionError:
        raise InvalidArgumentError("the arguments are nested too deeply") from None
    except ValueError as error:
        raise InvalidArgumentError(f"the arguments are not valid JSON: {error}") from None
    if not isinstance(parsed, dict):
        raise InvalidArgumentError('the arguments must be a JSON object, such as {"path": "a.py"}')
    return parsed
