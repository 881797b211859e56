"""`ferrum run`."""

import asyncio
from contextlib import aclosing
from pathlib import Path

import click

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.cli.run_view import RunView
from ferrum.cli.session import Session, cancel_on_signals, json_option, print_json, with_session
from ferrum.client import Ferrum, to_json

model_option = click.option(
    "--model",
    metavar="NAME",
    help="A Hugging Face id, a model's folder, a .gguf file, or claude-*. "
    "[default: FERRUM_MODEL, else HuggingFaceTB/SmolLM3-3B]",
)


@click.command("run")
@click.argument("folder", default=".", metavar="[DIR]")
@model_option
@json_option
@with_session
async def command(session: Session, folder: str, model: str | None, as_json: bool) -> int:
    """Work the open tasks in a repository's TASKS.md.

    Each task is done test-first in a private clone, and comes back as the branch ferrum/ID if its
    tests went from red to green. Your working tree, index and branch stay as they are.

    Exits 0 if every task is verified. Ctrl-C stops the run.
    """
    return await work_tasks(session, folder, model, as_json=as_json)


async def work_tasks(
    session: Session, folder: Path | str, model: str | None, *, as_json: bool
) -> int:
    context = session.context([folder])
    cancel_on_signals()
    async with session.host() as host:
        ferrum = Ferrum(host, context)
        with RunView() as view:
            run = await _see_through(ferrum, _model_name(model or session.settings.model), view)
    if as_json:
        print_json(to_json(run))
    else:
        view.print_table(run)
    if run.error:
        click.echo(f"Error: {run.error}", err=True)
    if (task := asyncio.current_task()) and task.cancelling():
        return 130
    return 0 if all(task.status == pb.TASK_STATUS_VERIFIED for task in run.tasks) else 1


async def _see_through(ferrum: Ferrum, model: str, view: RunView) -> pb.Run:
    """Start a run and follow it to its end. Ctrl-C, whenever it comes, stops the run."""
    starting = asyncio.create_task(ferrum.agent.start_run(model=model))
    try:
        run_id = (await asyncio.shield(starting)).run_id
        async with aclosing(ferrum.agent.watch_run(run_id=run_id)) as updates:
            async for update in updates:
                view.show(update.run)
        return update.run
    except asyncio.CancelledError:
        run_id = (await starting).run_id
        await ferrum.agent.stop_run(run_id=run_id)
        return (await ferrum.agent.get_run(run_id=run_id)).run


def _model_name(name: str) -> str:
    """The daemon has another working folder, so a local model goes by its absolute path."""
    path = Path(name).expanduser()
    return str(path.resolve()) if name and path.exists() else name
