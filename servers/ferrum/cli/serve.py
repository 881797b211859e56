"""`ferrum serve`."""

import asyncio
import logging
import signal
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import replace
from pathlib import Path

import click

from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.names import servers_argument
from ferrum.cli.common.options import complete_folder, json_option
from ferrum.cli.common.parameters import Span
from ferrum.cli.common.session import Session, with_session
from ferrum.client import CallContext, Ferrum, FerrumError, InvalidArgumentError, UnavailableError
from ferrum.client.context import OPERATOR
from ferrum.client.daemon import DaemonChannel
from ferrum.core.listening import Address, Tls
from ferrum.core.logs import start_logging
from ferrum.engines.whereabouts import announced
from ferrum.host.gate import Gate
from ferrum.host.grpc_network import serve_grpc_on_tcp
from ferrum.host.http.replies import unless
from ferrum.host.registry import server_named

_DEFAULT_DOORS = {"http": "127.0.0.1:7430", "grpc": "127.0.0.1:7431"}
_TENDING_SECONDS = 2
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

log = logging.getLogger("ferrum.serve")


@click.command("serve")
@servers_argument
@click.option(
    "--root",
    "roots",
    multiple=True,
    metavar="DIR",
    shell_complete=complete_folder,
    help="A folder that callers may work in; repeat for more. [default: FERRUM_WORKSPACE_ROOTS]",
)
@click.option("--http", metavar="HOST:PORT", help="Where to serve MCP and REST.")
@click.option("--grpc", metavar="HOST:PORT", help="Where to serve gRPC.")
@click.option("--tls-cert", type=_FILE, help="A certificate chain in PEM, for both doors.")
@click.option("--tls-key", type=_FILE, help="Its key, if that is in another file.")
@click.option(
    "--allow-host",
    "hosts",
    multiple=True,
    metavar="NAME",
    help="A name by which HTTP clients reach this server; repeat for more.",
)
@click.option(
    "--drain",
    "drain_seconds",
    type=Span(0, 86400),
    default="50s",
    show_default=True,
    help="How long SIGTERM waits for calls in flight.",
)
@json_option
@with_session
async def command(
    session: Session,
    servers: tuple[str, ...],
    roots: tuple[str, ...],
    http: str | None,
    grpc: str | None,
    tls_cert: Path | None,
    tls_key: Path | None,
    hosts: tuple[str, ...],
    drain_seconds: float,
    as_json: bool,
) -> None:
    """Serve MCP, REST and gRPC: the servers that are named, or all but payments and markets.

    HTTP is on 127.0.0.1:7430 and gRPC on 127.0.0.1:7431. With --http or --grpc, only the doors
    that are given open. Callers need a token from `ferrum token create NAME`.
    """
    start_logging(session.settings.log_level or "info")
    if tls_key and not tls_cert:
        raise InvalidArgumentError("--tls-key needs --tls-cert")
    tls = Tls(tls_cert, tls_key or tls_cert) if tls_cert else None
    given = {door: text for door, text in (("http", http), ("grpc", grpc)) if text is not None}
    doors = {door: Address.parse(text) for door, text in (given or _DEFAULT_DOORS).items()}
    # Not the working folder, nor the saved roots: nobody chose those with the network in mind.
    by_variable = (
        session.settings.workspace_roots if session.environ.get("FERRUM_WORKSPACE_ROOTS") else ()
    )
    context = replace(
        session.context_in(roots or by_variable),
        servers=frozenset(server_named(name).name for name in servers) or None,
        patience=session.settings.patience_seconds,
    )
    signals = _signals()
    async with AsyncExitStack() as stack:
        host = await stack.enter_async_context(session.host())
        gate = await stack.enter_async_context(aclosing(Gate(session.settings, host, context)))
        await _warn(gate, context, [] if tls else list(doors.values()))
        opened = {}
        if address := doors.get("http"):
            # These take longer to load than all the rest.
            from ferrum.console.routes import console_routes
            from ferrum.host.http.server import serve_http

            serving = serve_http(gate, address, tls, hosts, console_routes(gate))
            address = await stack.enter_async_context(serving)
            opened["http"] = f"{'https' if tls else 'http'}://{address}"
            stack.enter_context(
                announced(session.settings, "serve", gate.instance_id, opened["http"])
            )
        if address := doors.get("grpc"):
            address = await stack.enter_async_context(serve_grpc_on_tcp(gate, address, tls))
            opened["grpc"] = f"grpcs://{address}" if tls else str(address)
        if any(server.queued for server in gate.servers):
            tending = asyncio.create_task(_tend_the_daemon(session, context))
            stack.push_async_callback(asyncio.wait, [tending])
            stack.callback(tending.cancel)
        _announce(opened, as_json)
        await signals.get()
        log.info("draining: new calls are refused, and a second signal ends those in flight")
        with suppress(TimeoutError):
            async with asyncio.timeout(drain_seconds):
                await unless(signals.get(), gate.drain())
        await gate.cut_off()


async def _tend_the_daemon(session: Session, context: CallContext) -> None:
    """Its work mustn't wait for a caller: not after a kill, nor when another node queues some."""
    settings = session.settings
    own = replace(context, scopes=context.scopes | {OPERATOR}, servers=None)
    async with aclosing(DaemonChannel(settings.home, session.environ)) as channel:
        daemon = Ferrum(channel, own).daemon
        while True:
            try:
                if settings.database_url:
                    await daemon.stand_by()
                elif channel.was_killed():
                    await daemon.get_status()
            except (FerrumError, OSError) as error:
                log.warning("queued work has to wait: %s", error)
            await asyncio.sleep(min(_TENDING_SECONDS, settings.daemon_idle_seconds / 2))


def _signals() -> asyncio.Queue[None]:
    loop, heard = asyncio.get_running_loop(), asyncio.Queue[None]()
    for number in (signal.SIGTERM, signal.SIGINT):
        try:
            loop.add_signal_handler(number, heard.put_nowait, None)
        except NotImplementedError:  # Windows
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(heard.put_nowait, None))
    return heard


async def _warn(gate: Gate, context: CallContext, unencrypted: list[Address]) -> None:
    try:
        if not await gate.has_tokens():
            log.warning("nobody can call yet; issue a token with `ferrum token create NAME`")
    except UnavailableError as error:
        log.warning("nobody can call until this is mended: %s", error)
    if not context.roots:
        log.warning("there is no --root, so only a token with roots of its own reaches any file")
    for address in unencrypted:
        if not address.is_loopback:
            log.warning("%s has no TLS, so tokens cross the network in the clear", address)


def _announce(opened: dict[str, str], as_json: bool) -> None:
    log.info("listening", extra={"fields": opened})
    url = opened.get("http")
    if as_json:
        lists = {"mcp": f"{url}/mcp", "mcp_of_a_server": f"{url}/SERVER/mcp"} if url else {}
        print_json(opened | lists)
        return
    if url:
        click.echo(f"MCP   {url}/mcp lists the everyday tools, or those of the servers named")
        click.echo(f"      {url}/SERVER/mcp lists all of one server's, as /relay/mcp does")
        click.echo(f"REST  {url}/tools/TOOL")
        click.echo(f"Web   {url}/, which `ferrum console` opens")
    if address := opened.get("grpc"):
        click.echo(f"gRPC  {address}")
