"""The stored fixtures: a SQL dump of each store in each of its formats.

python -m tests.host.data.formats    writes those that are missing. None is ever rewritten.
"""

import asyncio
import shutil
import sqlite3
from contextlib import aclosing, closing
from dataclasses import replace
from pathlib import Path

from ferrum.api.agent.v1 import agent_pb2 as agent
from ferrum.api.evals.v1.evals_pb2 import OUTCOME_VERIFIED, Attempt
from ferrum.api.experiments.v1 import experiments_pb2 as experiments
from ferrum.api.graph.v1.plans_pb2 import NewStep
from ferrum.api.machines.v1.machines_pb2 import ACTION_STOP
from ferrum.api.metering.v1.metering_pb2 import UNIT_USD, Labels
from ferrum.api.payments.v1.keys_pb2 import ROLE_MERCHANT, ROLE_PERSON
from ferrum.api.persona.v1.persona_pb2 import KIND_SKILL
from ferrum.api.team.v1.workflow_pb2 import KIND_DOCUMENT
from ferrum.client import CallContext, Ferrum
from ferrum.client.context import OPERATOR, USE
from ferrum.core.database import Database
from ferrum.core.settings import Settings
from ferrum.engines.parcels import Parcels
from ferrum.host.data.stores import STORES, migrations_of
from ferrum.host.resident import Resident
from ferrum.services.agent.store import Owner, RunStore, StoredRun, Terms
from ferrum.services.experiments.store import Store
from ferrum.services.runner.snapshots import Snapshots
from ferrum.services.runner.snapshots.sharing import Shared
from tests.services.learning.episodes import dream, log_wrong_command
from tests.services.payments import conftest as payments
from tests.services.payments import shop
from tests.services.team.support import Desk, at_the_desk, work
from tests.support import write_files

STORED = Path(__file__).with_name("stored")
EVERY_FORMAT = [(name, n + 1) for name in STORES for n in range(len(migrations_of(name)))]
PLACE = Path("/tmp/ferrum-example")
"""Records name their folders, so the fixtures are made in one that says nothing of anybody."""


def dump_of(name, version):
    return STORED / f"{name}.{version}.sql"


def load(settings, name, version):
    file = settings.folder("db") / f"{name}.sqlite3"
    with closing(sqlite3.connect(file)) as database:
        database.executescript(
            "PRAGMA synchronous = OFF;" + dump_of(name, version).read_text("utf-8")
        )


def load_the_latest(settings):
    for name in STORES:
        load(settings, name, len(migrations_of(name)))


async def furnish(ferrum, settings):
    write_files(ferrum.context.roots[0], {"invoices.txt": "Invoices go out on Mondays."})
    await ferrum.memory.store_memory(text="Invoices are in cents, naïvely.", namespace="example")
    for task in ("Fix the cart", "Add coupons"):
        await log_wrong_command(ferrum, task, namespace="example")
    await dream(ferrum, namespace="example")
    async for _ in ferrum.knowledge.add_source(path="invoices.txt"):
        pass
    await ferrum.persona.set_asset(
        kind=KIND_SKILL, name="release", description="Do", text="Tag it."
    )
    steps = [NewStep(key="a", title="First"), NewStep(key="b", title="Second", after=["a"])]
    await ferrum.graph.create_plan(goal="Ship it", steps=steps)
    await ferrum.metering.set_budget(labels=Labels(), unit=UNIT_USD, limit="15")
    await ferrum.metering.record_usage(
        provider="anthropic", model="claude-sonnet-4-6", input_tokens=1000
    )
    attempt = Attempt(id="a", run="r", task="t", attempt=1, reward=1, outcome=OUTCOME_VERIFIED)
    await ferrum.evals.record_attempts(attempts=[attempt])
    await ferrum.access.create_token(name="example")
    job = await ferrum.relay.submit_job(argv=["cat", "invoices.txt"], keep_seconds=2592000)
    await ferrum.relay.get_job(job_id=job.job_id, wait_seconds=60)
    machine = await ferrum.machines.create_machine(name="m")
    await ferrum.machines.act_on_machine(id=machine.id, action=ACTION_STOP)
    await _a_payment(payments.Desk(ferrum))
    await _a_workflow(ferrum)
    await _directly(ferrum.context, settings)


async def _a_payment(desk):
    await desk.trust(shop.PERSON, ROLE_PERSON)
    await desk.trust(shop.SELLER, ROLE_MERCHANT, "shop")
    await desk.verify(await desk.close(await desk.approved()))


async def _a_workflow(ferrum):
    (desk := Desk(ferrum.mail)).replies["task_request"] = "The moon pulls."
    serving = asyncio.create_task(desk.serve())
    await work(
        ferrum, "Explain tides", kind=KIND_DOCUMENT, setup=at_the_desk(shape="approval_gate")
    )
    serving.cancel()


async def _directly(context, settings):
    """What would take a model, or a second node."""
    run = agent.Run(id="run-1", status=agent.RUN_STATUS_FINISHED, executor={})
    run.tasks.add(id="t", title="A task", status=agent.TASK_STATUS_VERIFIED)
    owner, terms = Owner("local", "r", PLACE.as_uri()), Terms(agent.StartRunRequest(), None, "", "")
    with closing(RunStore(settings)) as runs:
        await runs.add(StoredRun(run, owner, terms, {"t": "f"}))
    with closing(Store(settings)) as store:
        state = experiments.Experiment(id="experiment-1", suite="conventions")
        await store.add(state, experiments.StartExperimentRequest(), "r", "local")
    with closing(Parcels(settings)) as parcels:
        await parcels.send(context)
    with closing(Snapshots(settings.home / "snapshots", Shared(settings))) as snapshots:
        snapshots.share()


def _write(settings, name, version):
    """The rows of today, in the tables and columns that the format has."""
    old = replace(settings, home=PLACE / f"{name}.{version}")
    with closing(Database(old, name, migrations_of(name)[:version])) as database:
        tables = database.tables()
    with closing(sqlite3.connect(database.backend.location)) as sql:
        sql.execute("ATTACH ? AS today", [str(settings.home / f"db/{name}.sqlite3")])
        for table in tables.keys() - {"schema_versions"}:
            columns = ", ".join(f'"{column.name}"' for column in tables[table].c)
            sql.execute(f"DELETE FROM main.{table}")
            sql.execute(f"INSERT INTO main.{table} SELECT {columns} FROM today.{table}")
        sql.commit()
        dump_of(name, version).write_text("\n".join(sql.iterdump()) + "\n", "utf-8")


async def main():
    write_files(PLACE, {"data/node": "example", "project/.keep": ""})
    settings = Settings(home=PLACE / "data", embedding_model="none")
    context = CallContext.local([PLACE / "project"], {"PATH": "/usr/bin:/bin"})
    try:
        async with aclosing(Resident(settings)) as host:
            await furnish(
                Ferrum(host, replace(context, scopes=frozenset({USE, OPERATOR}))), settings
            )
        for name, version in EVERY_FORMAT:
            if not dump_of(name, version).exists():
                _write(settings, name, version)
    finally:
        shutil.rmtree(PLACE)


if __name__ == "__main__":
    asyncio.run(main())
