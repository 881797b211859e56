"""`ferrum tools`."""

from itertools import groupby

import click

from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.names import servers_argument
from ferrum.cli.common.options import json_option
from ferrum.cli.common.session import Session, with_session
from ferrum.host.catalogue import Catalogue, Tool
from ferrum.host.registry import SERVERS


@click.command("tools")
@servers_argument
@json_option
@with_session
async def command(session: Session, servers: tuple[str, ...], as_json: bool) -> None:
    """List the tools of the named servers, or of all. With --json, their schemas too."""
    tools = Catalogue.of(servers or SERVERS).tools.values()
    everyday = Catalogue.everyday().tools
    if as_json:
        listed = [
            {**tool.definition, "server": tool.server.name, "everyday": tool.name in everyday}
            for tool in tools
        ]
        print_json({"tools": listed})
        return
    page = click.HelpFormatter()
    for server, group in groupby(tools, key=lambda tool: tool.server.name):
        with page.section(server):
            page.write_dl([(t.name + ("" if t.name in everyday else "*"), _gist(t)) for t in group])
    if any(tool.name not in everyday for tool in tools):
        page.write("\n* `ferrum mcp` offers it only when its server is named.\n")
    click.echo(page.getvalue(), nl=False)


def _gist(tool: Tool) -> str:
    first_sentence, _, _ = str(tool.definition["description"]).partition(". ")
    return first_sentence.rstrip(".") + "."
