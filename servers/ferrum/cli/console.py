"""`ferrum console`."""

import asyncio
import webbrowser
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace

import click

from ferrum.cli.common.options import json_option, roots_option
from ferrum.cli.common.output import show
from ferrum.cli.common.places import here
from ferrum.cli.common.session import Session, cancel_on_signals, with_session
from ferrum.client import Ferrum
from ferrum.console.routes import console_routes
from ferrum.console.sessions import LINK_MINUTES, new_link
from ferrum.core.listening import Address
from ferrum.engines.addresses import web_url
from ferrum.engines.whereabouts import announced, running
from ferrum.host.gate import Gate
from ferrum.host.http.server import serve_http


@click.command("console")
@click.option("--url", help="Where this data folder's `ferrum serve` is, if it isn't found.")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@roots_option
@json_option
@with_session
async def command(
    session: Session, url: str | None, no_browser: bool, roots: tuple[str, ...], as_json: bool
) -> None:
    """Open the console, signed in by a link that works once.

    It uses the `ferrum serve` that runs on this data folder. Without one, or with --root, it serves
    on this machine until Ctrl-C: by default the repository that you are in, whatever roots are
    saved.
    """
    settings = session.settings
    if url:
        web_url(url, "--url")
    server = None if url or roots else await running(settings, "serve")
    found = server.url if server else url
    async with AsyncExitStack() as stack:
        host = await stack.enter_async_context(session.host())
        if not (url := found):
            own = [] if "FERRUM_WORKSPACE_ROOTS" in session.environ else here()[0]
            context = replace(session.context(roots or own), patience=settings.patience_seconds)
            gate = await stack.enter_async_context(aclosing(Gate(settings, host, context)))
            serving = serve_http(gate, Address.parse("127.0.0.1:0"), pages=console_routes(gate))
            url = f"http://{await stack.enter_async_context(serving)}"
            stack.enter_context(announced(settings, "serve", gate.instance_id, url))
            stack.push_async_callback(gate.cut_off)
        link = await new_link(Ferrum(host, session.operator([])), url)
        show({"link": link}, as_json, [link])
        click.echo(f"The link works once, for {LINK_MINUTES} minutes.", err=True)
        if not no_browser:
            await asyncio.to_thread(webbrowser.open, link)
        if not found:
            cancel_on_signals()
            click.echo("Serving until Ctrl-C.", err=True)
            await asyncio.Future()
