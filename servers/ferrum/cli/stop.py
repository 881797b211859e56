"""`ferrum stop`."""

import click

from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option
from ferrum.cli.common.output import say
from ferrum.cli.common.paging import gathered
from ferrum.cli.common.places import top_of
from ferrum.cli.common.session import Session, with_session
from ferrum.cli.team.view import AT_WORK
from ferrum.client import Ferrum


@click.command("stop")
@click.argument("folder", default=".", metavar="[DIR]")
@click.option("--all", "everywhere", is_flag=True, help="Those of every repository and caller.")
@json_option
@with_session
async def command(session: Session, folder: str, everywhere: bool, as_json: bool) -> None:
    """Stop a repository's runs, experiments and workflows, and return once none is left running.

    Finished tasks keep their branches, and `ferrum run --resume` goes on with the rest.
    Workflows are cancelled, unless they wait for a person. A worker that answers a mailbox stops
    a few seconds later.
    """
    async with session.host() as host:
        ferrum = Ferrum(host, session.operator([] if everywhere else [top_of(folder)]))
        listed = await gathered(ferrum.agent.list_runs, running=True, everywhere=everywhere)
        ids = [run.id for run in listed.runs]
        for id in ids:
            await ferrum.agent.stop_run(run_id=id)
        ids += (await ferrum.experiments.stop_experiment(everywhere=everywhere)).stopped
        for workflow in (await gathered(ferrum.team.list_workflows, states=AT_WORK)).workflows:
            if everywhere or workflow.repository == str(top_of(folder)):
                await ferrum.team.cancel(id=workflow.id)
                ids.append(workflow.id)
    if as_json:
        print_json({"stopped": ids})
    else:
        none = f"No run is under way{'' if everywhere else ' here; --all looks everywhere'}."
        say([f"Stopped {id}." for id in ids] or [none])
