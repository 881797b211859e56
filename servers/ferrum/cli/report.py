"""`ferrum report`."""

from typing import Any

import click
from rich.console import Console
from rich.markdown import Markdown

from ferrum.cli.job_view import say
from ferrum.cli.memory_options import TEXT
from ferrum.cli.session import Session, json_option, print_json, top_of, with_session
from ferrum.client import Ferrum, NotFoundError, to_json


@click.command("report")
@click.argument("folder", default=".", metavar="[DIR]")
@click.option("--run", "id", type=TEXT, metavar="ID", help="Which run.  [default: the latest]")
@click.option("--list", "listing", is_flag=True, help="List the repository's runs instead.")
@json_option
@with_session
async def command(
    session: Session, folder: str, id: str | None, listing: bool, as_json: bool
) -> None:
    """Show a run's outcomes, evidence and cost, as Markdown. It may still be under way."""
    async with session.host() as host:
        agent = Ferrum(host, session.operator([top := top_of(folder)])).agent
        if listing:
            listed = to_json(await agent.list_runs(limit=200))
            if as_json:
                print_json(listed)
            else:
                say(map(_line, listed["runs"]))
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
    return f"{run['id']}  {run['started_at'][:16]}Z  {run['status']:<9}  {about}"
