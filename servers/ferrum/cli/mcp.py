"""`ferrum mcp`."""

import click

from ferrum.cli.session import Session, roots_option, with_session
from ferrum.host.catalogue import Catalogue
from ferrum.host.mcp_door import mcp_server
from ferrum.host.stdio import serve_stdio


@click.command("mcp")
@click.argument("servers", nargs=-1, metavar="[SERVER]...")
@roots_option
@with_session
async def command(session: Session, servers: tuple[str, ...], roots: tuple[str, ...]) -> None:
    """Serve tools to an MCP client on standard input and output.

    With no SERVER it offers the everyday tools; naming servers offers all of theirs.
    `ferrum tools` lists both.
    """
    catalogue = Catalogue.of(servers) if servers else Catalogue.everyday()
    context = session.context(roots)
    async with session.host() as host:
        await serve_stdio(mcp_server(catalogue, host, context))
