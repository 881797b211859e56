"""`ferrum mcp`."""

from contextlib import aclosing
from dataclasses import replace
from pathlib import Path

import click

from ferrum.cli.common.names import servers_argument
from ferrum.cli.common.options import roots_option
from ferrum.cli.common.session import Session, with_session
from ferrum.client import CallContext, Ferrum, InvalidArgumentError, PermissionDeniedError
from ferrum.client.remote import Remote
from ferrum.host.catalogue import Catalogue
from ferrum.host.mcp_door import mcp_server
from ferrum.host.stdio import serve_stdio


@click.command("mcp")
@servers_argument
@roots_option
@click.option(
    "--connect",
    "address",
    metavar="ADDRESS",
    help="Pass calls to `ferrum serve` there: HOST:PORT or grpcs://HOST:PORT for gRPC, or its "
    "HTTP URL. The token is FERRUM_TOKEN, and roots are folders on that server.",
)
@with_session
async def command(
    session: Session, servers: tuple[str, ...], roots: tuple[str, ...], address: str | None
) -> None:
    """Serve tools to an MCP client on standard input and output.

    With no SERVER it offers the everyday tools; naming servers offers all of theirs.
    `ferrum tools` lists both.
    """
    catalogue = Catalogue.of(servers) if servers else Catalogue.everyday()
    if address is None:
        context = replace(session.context(roots), patience=session.settings.patience_seconds)
        async with session.host() as host:
            await serve_stdio(mcp_server(catalogue, host, context))
    elif (remote := session.settings.remote(address)).is_http:
        await _front_http(remote, servers, roots)
    else:
        context = CallContext(
            roots=tuple(map(Path, roots)), patience=session.settings.patience_seconds
        )
        await _front_grpc(remote, servers, context)


# What these two import is kept out of the start of a local server.


async def _front_grpc(remote: Remote, servers: tuple[str, ...], context: CallContext) -> None:
    from ferrum.client.grpc_channel import RemoteChannel
    from ferrum.host.offering import offered_to

    async with aclosing(RemoteChannel(remote)) as channel:
        grant = (await Ferrum(channel, context).access.describe_caller()).grant
        if context.roots and not grant.roots:
            wanted = ", ".join(map(str, context.roots))
            raise PermissionDeniedError(
                f"the token doesn't reach {wanted} on {remote.address}; "
                "give absolute paths on that server, or no --root"
            )
        for name in servers if grant.servers else ():
            if name.lower() not in grant.servers:
                raise PermissionDeniedError(
                    f"{remote.address} doesn't offer this token {name}, "
                    f"only: {', '.join(grant.servers)}"
                )
        context = replace(
            context,
            roots=tuple(map(Path, grant.roots)),
            servers=frozenset(grant.servers) or None,
            read_only=grant.read_only,
        )
        await serve_stdio(mcp_server(offered_to(context, servers), channel, context))


async def _front_http(remote: Remote, servers: tuple[str, ...], roots: tuple[str, ...]) -> None:
    from ferrum.host.mcp_relay import relay_server

    if servers or roots:
        raise InvalidArgumentError(
            "over HTTP the token decides the roots, and a URL such as /coding/mcp picks a server; "
            "to name either here, connect to the gRPC address"
        )
    async with relay_server(remote) as server:
        await serve_stdio(server)
