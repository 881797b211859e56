"""`ferrum stop`."""

import click

from ferrum.cli.job_view import say
from ferrum.cli.session import Session, json_option, print_json, top_of, with_session
from ferrum.cli.team_view import AT_WORK
from ferrum.client import Ferrum


@click.command("stop")
@click.argument("folder", default=".", metavar="[DIR]")
@click.option("--all", "everywhere", is_flag=True, help="Those of every repository and caller.")
@json_option
@with_session
async def command(session: Session, folder: str, everywhere: bool, as_json: bool) -> None:
    """Stop a repository's runs, experiments and workflows, and return once none is left running.

    Finished tasks keep their branches, and `ferrum run --resume` goes on with the rest.
    Workflows that wait for a person stay as they are.
    """
    async with session.host() as host:
        ferrum = Ferrum(host, session.operator([] if everywhere else [top_of(folder)]))
        listed = await ferrum.agent.list_runs(running=True, everywhere=everywhere, limit=200)
        ids = [run.id for run in listed.runs]
        for id in ids:
            await ferrum.agent.stop_run(run_id=id)
        ids += (await ferrum.experiments.stop_experiment(everywhere=everywhere)).stopped
        for workflow in (await ferrum.team.list_workflows(states=AT_WORK, limit=1000)).workflows:
            if everywhere or workflow.repository == str(top_of(folder)):
                await ferrum.team.cancel(id=workflow.id)
                ids.append(workflow.id)
    if as_json:
        print_json({"stopped": ids})
    else:
        none = f"No run is under way{'' if everywhere else ' here; --all looks everywhere'}."
        say([f"Stopped {id}." for id in ids] or [none])
