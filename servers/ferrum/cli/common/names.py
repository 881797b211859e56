"""Arguments whose values a shell can complete."""

import click

from ferrum.host.catalogue import Catalogue
from ferrum.host.registry import SERVERS


def _servers(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    offered = dict.fromkeys(tool.server.name for tool in Catalogue.of(SERVERS).tools.values())
    given = context.params.get("servers") or ()
    return [name for name in offered if name.startswith(start) and name not in given]


def _tools(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    return [name for name in Catalogue.of(SERVERS).tools if name.startswith(start)]


servers_argument = click.argument(
    "servers", nargs=-1, metavar="[SERVER]...", shell_complete=_servers
)
tool_argument = click.argument("tool", shell_complete=_tools)
