"""`ferrum gateway`."""

import asyncio
import logging
import secrets
import signal
import sys
from contextlib import AsyncExitStack, aclosing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import click
import httpx2

from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option
from ferrum.cli.common.output import say, show
from ferrum.cli.common.session import Session, with_session
from ferrum.cli.common.tables import table
from ferrum.client import Ferrum, FerrumError, InvalidArgumentError, UnavailableError
from ferrum.core import traces
from ferrum.core.text import read_document
from ferrum.engines import whereabouts
from ferrum.services.gateway.adapters.mcp import Mcp
from ferrum.services.gateway.adapters.models import Ledger, Models
from ferrum.services.gateway.proxy.gateway import Gateway
from ferrum.services.gateway.proxy.records import AccessLog
from ferrum.services.gateway.proxy.serving import admin_plane, data_plane
from ferrum.services.gateway.proxy.source import Source
from ferrum.services.gateway.proxy.table import AdapterFactory, Table

_FILE = click.Path(path_type=Path)

log = logging.getLogger("ferrum.gateway")


@click.group("gateway", invoke_without_command=True)
@click.option(
    "--upstream",
    "upstreams",
    multiple=True,
    metavar="URL",
    help="Send everything here; repeat it to balance.",
)
@click.option("--config", "file", type=_FILE, help="A TOML file, for more than one route.")
@click.option("--listen", metavar="HOST:PORT", help="The data plane.  [default: 127.0.0.1:8080]")
@click.option("--admin", metavar="HOST:PORT", help="The admin plane.  [default: 127.0.0.1:8081]")
@click.option("--env-file", metavar="FILE", help="Read variables that aren't set from FILE.")
@json_option
@click.pass_context
def command(context: click.Context, /, **options: Any) -> None:
    """Run an HTTP gateway. Its access log goes to standard output, and SIGHUP reloads its file."""
    if context.invoked_subcommand is None:
        with suppress(ImportError):  # Windows has none
            import uvloop

            asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
        _serve(**options)
    elif given := [name for name, value in options.items() if value]:
        raise click.UsageError(
            f"{context.invoked_subcommand} takes its options after its name, and no {given[0]}"
        )


@with_session
async def _serve(
    session: Session,
    upstreams: tuple[str, ...],
    file: Path | None,
    listen: str | None,
    admin: str | None,
    as_json: bool,
) -> None:
    if bool(upstreams) == bool(file):
        raise InvalidArgumentError("give either --upstream URL or --config FILE")
    given: dict[str, Any] = {
        k: v for k, v in (("listen", listen), ("admin", admin)) if v is not None
    }
    if upstreams:
        given |= {"pools": {"default": {"upstreams": list(upstreams)}}}
        given |= {"routes": [{"name": "default", "pool": "default"}]}
    signals, key = _signals(), secrets.token_urlsafe()
    async with AsyncExitStack() as stack:
        host = await stack.enter_async_context(session.host())
        ledger = Ledger(Ferrum(host, session.operator([])).metering)
        await stack.enter_async_context(aclosing(ledger))
        access_log = AccessLog(sys.stderr if as_json else sys.stdout)
        gateway = Gateway(
            partial(_source, session, file, given), _adapters(ledger), access_log, traces.tracer()
        )
        writing = asyncio.create_task(access_log.keep_writing())
        stack.push_async_callback(asyncio.wait, [writing])
        stack.callback(writing.cancel)
        admin_url = await stack.enter_async_context(admin_plane(gateway, key))
        url = await stack.enter_async_context(data_plane(gateway))
        stack.enter_context(
            whereabouts.announced(session.settings, "gateway", gateway.instance_id, admin_url, key)
        )
        if as_json:
            print_json({"url": url, "admin": admin_url})
        else:
            say([f"Gateway  {url}", f"Admin    {admin_url}"], err=True)
        while await signals.get() == "reload":
            try:
                await gateway.reload()
                say(["Reloaded."], err=True)
            except FerrumError as error:
                log.error("the running configuration is kept: %s", error)
        for number in (signal.SIGINT, signal.SIGTERM):  # a second one ends it at once
            with suppress(NotImplementedError):
                asyncio.get_running_loop().remove_signal_handler(number)


@command.command()
@click.argument("file", type=_FILE, required=False)
@click.option("--config", type=_FILE, help="The same as FILE.")
@json_option
@with_session
async def check(session: Session, file: Path | None, config: Path | None, as_json: bool) -> None:
    """Check a file, by default gateway.toml, and list its routes, the most specific first."""
    async with session.host() as host:
        ledger = Ledger(Ferrum(host, session.context_in([])).metering)
        checked = Table(
            _source(session, file or config or Path("gateway.toml"), {}), _adapters(ledger)
        )
    routes = [route.described() for route in checked.routes]
    if as_json:
        print_json({"routes": routes})
        return
    rows = [
        [", ".join(cell) if isinstance(cell, list) else cell for cell in one.values()]
        for one in routes
    ]
    say(table([name.capitalize() for name in routes[0]], rows, len(routes[0])))


@command.command()
@json_option
@with_session
async def reload(session: Session, as_json: bool) -> None:
    """Have the running gateway read its file again. If that is wrong, it goes on as before."""
    if not (found := await whereabouts.running(session.settings, "gateway")):
        raise UnavailableError("no gateway runs on this data folder; `ferrum gateway` starts one")
    async with httpx2.AsyncClient(trust_env=False, headers=found.headers, timeout=60) as client:
        if (response := await client.post(f"{found.url}/reload")).is_error:
            raise InvalidArgumentError(response.json()["error"])
    show({"reloaded": True}, as_json, ["Reloaded."])


@command.command()
@json_option
@with_session
async def status(session: Session, as_json: bool) -> None:
    """Show the running gateway's load and upstreams."""
    async with session.host() as host:
        now = await Ferrum(host, session.context_in([])).gateway.get_status()
    rows = [
        [u.pool, u.url, "healthy" if u.healthy else "unhealthy", u.breaker, str(u.in_flight)]
        for u in now.upstreams
    ]
    lines = [f"{now.url}: {now.in_flight:,} requests under way, and {now.requests:,} ended."]
    if now.reload_error:
        lines.append(f"The last reload was refused: {now.reload_error}")
    show(now, as_json, [*lines, *table(["Pool", "Upstream", "Health", "Breaker", "Busy"], rows, 4)])


def _source(session: Session, file: Path | None, overrides: dict[str, Any]) -> Source:
    if file is None:
        return Source("the command line", overrides=overrides)
    return Source(
        str(file), read_document(file), overrides, session.environ, file.absolute().parent
    )


def _adapters(ledger: Ledger) -> dict[str, AdapterFactory]:
    return {"models": partial(Models, ledger), "mcp": Mcp}


def _signals() -> asyncio.Queue[str]:
    loop, heard = asyncio.get_running_loop(), asyncio.Queue[str]()
    for name, meaning in (("SIGTERM", "stop"), ("SIGINT", "stop"), ("SIGHUP", "reload")):
        # On Windows, Ctrl-C cancels the command instead.
        with suppress(AttributeError, NotImplementedError):
            loop.add_signal_handler(getattr(signal, name), heard.put_nowait, meaning)
    return heard
