"""`ferrum report`."""

from typing import Any

import click
from rich.console import Console
from rich.markdown import Markdown

from ferrum.cli.common.formats import when
from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option, page_options
from ferrum.cli.common.output import say, show
from ferrum.cli.common.paging import say_more
from ferrum.cli.common.parameters import TEXT
from ferrum.cli.common.places import top_of
from ferrum.cli.common.session import Session, with_session
from ferrum.client import Ferrum, NotFoundError, to_json


@click.command("report")
@click.argument("folder", default=".", metavar="[DIR]")
@click.option("--run", "id", type=TEXT, metavar="ID", help="Which run.  [default: the latest]")
@click.option("--list", "listing", is_flag=True, help="List the repository's runs instead.")
@page_options(50, 200)
@json_option
@with_session
async def command(
    session: Session,
    folder: str,
    id: str | None,
    listing: bool,
    limit: int,
    page_token: str,
    as_json: bool,
) -> None:
    """Show a run's outcomes, evidence and cost, as Markdown. It may still be under way."""
    async with session.host() as host:
        agent = Ferrum(host, session.operator([top := top_of(folder)])).agent
        if listing:
            page = await agent.list_runs(limit=limit, page_token=page_token)
            show(page, as_json, map(_line, to_json(page)["runs"]))
            say_more(page)
            return
        if not (id := id or next((run.id for run in (await agent.list_runs(limit=1)).runs), "")):
            raise NotFoundError(f"{top} has had no run yet; start one with `ferrum run`")
        if as_json:
            print_json(to_json((await agent.get_run(run_id=id)).run))
        else:
            _show((await agent.get_report(run_id=id)).markdown)


def _show(markdown: str) -> None:
    lines = ["".join(filter(str.isprintable, line)) for line in markdown.splitlines()]
    if (console := Console()).is_terminal:
        console.print(Markdown("\n".join(lines), hyperlinks=False))
    else:
        say(lines)


def _line(run: dict[str, Any]) -> str:
    verified = sum(task["status"] == "verified" for task in run["tasks"])
    about = f"{run['executor']['name']}, {verified} of {len(run['tasks'])} verified"
    return f"{run['id']}  {when(run['started_at'])}  {run['status']:<9}  {about}"
