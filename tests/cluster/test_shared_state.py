"""Two nodes in one process: each has a data folder, and they share a PostgreSQL database."""

import asyncio
import json
import threading
import time
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing
from dataclasses import replace
from types import SimpleNamespace

import psycopg
import pytest

from ferrum.api.runner.v1 import runner_pb2 as runner
from ferrum.client import Ferrum, UnauthenticatedError
from ferrum.client.context import OPERATOR, USE
from ferrum.core.paging import Page
from ferrum.core.settings import Settings
from ferrum.engines import packs
from ferrum.engines.durable.roster import WORKER, Roster
from ferrum.engines.retrieval import tables
from ferrum.host.dispatch import Dispatcher
from ferrum.host.registry import SERVERS
from ferrum.services.access.store import TokenStore
from ferrum.services.learning.lessons import journal
from ferrum.services.runner.snapshots import sharing
from tests.services.learning.episodes import dream, lessons, log_wrong_command
from tests.services.team.support import at_the_desk
from tests.support import eventually, make_repository, write_files


@pytest.fixture
async def node(environ, context, tmp_path, postgres):
    url, operator = postgres(), replace(context, scopes=frozenset({USE, OPERATOR}))

    def start(name, url=url):
        own = {"FERRUM_HOME": str(tmp_path / name), "FERRUM_DATABASE_URL": url}
        settings = Settings.load({"FERRUM_SILENCE_SECONDS": "3"} | environ | own)
        dispatcher = Dispatcher(lambda name: SERVERS[name].servicer()(settings, dispatcher))
        stack.push_async_exit(aclosing(dispatcher))
        (ferrum := Ferrum(dispatcher, operator)).settings = settings
        return ferrum

    async with AsyncExitStack() as stack:
        yield start


@pytest.mark.long
async def test_the_ranking_is_that_of_sqlite(node, embeddings):
    one, other, alone = node("one"), node("other"), node("alone", url="")
    topics = ["Invoices", "invoices", "Éclairs", "_backups", "Tides", "zebras"]
    for number in range(12):
        text = f"{topics[number % 6]} are handled by team {number % 5} on day {number}."
        await (one, other)[number % 2].memory.store_memory(text=text)
        await alone.memory.store_memory(text=text)
    for query in ("who handles invoices", "team 3", "pastry", "day 7 tides"):
        found = [await n.memory.search_memories(query=query) for n in (one, other, alone)]
        first, *rest = [[(r.text, round(r.score, 4)) for r in f.results] for f in found]
        assert first
        assert rest == [first, first]


async def test_a_write_that_commits_late_is_not_missed(node, monkeypatch):
    slow, quick, reader = node("slow"), node("quick"), node("reader")
    await reader.memory.store_memory(text="An early otter.")
    numbered, go_on, insert = threading.Event(), threading.Event(), tables.insert

    def dawdle(transaction, passages):
        ids = insert(transaction, passages)
        if "slow" in passages[0].text:
            numbered.set()
            go_on.wait(30)
        return ids

    monkeypatch.setattr(tables, "insert", dawdle)
    first = asyncio.create_task(slow.memory.store_memory(text="A slow otter."))
    await eventually(numbered.is_set)
    second = asyncio.create_task(quick.memory.store_memory(text="A quick otter."))
    await asyncio.wait([second], timeout=0.5)
    await reader.memory.search_memories(query="otter")
    go_on.set()
    await asyncio.gather(first, second)
    assert len((await reader.memory.search_memories(query="otter")).results) == 3


async def test_a_revoked_token_is_refused_by_every_node(node):
    one, other = node("one"), node("other")
    secret = (await one.access.create_token(name="t")).secret
    with closing(TokenStore(other.settings)) as tokens:
        await tokens.check(secret)
        await one.access.revoke_token(name="t")
        with pytest.raises(UnauthenticatedError):
            await tokens.check(secret)


@pytest.mark.long
async def test_a_job_is_seen_cancelled_and_replayed_from_another_node(node, workspace, environ):
    def last_heard():
        with psycopg.connect(one.settings.database_url) as connection:
            query = "SELECT coalesce(max(heard_at), 0) FROM ferrum_runner.jobs WHERE id = %s"
            return connection.execute(query, [id]).fetchone()[0]

    environ["FERRUM_SILENCE_SECONDS"] = "600"
    one, other = node("one"), node("other")
    write_files(workspace, {"deep/er/in": "then", "same/er/in": "then"})
    ran = await one.runner.run_command(argv=["cp", "deep/er/in", "out"], artifacts=["out"])
    hasty = one.using(replace(one.context, patience=0.5))
    id = (await hasty.runner.run_command(argv=["sleep", "600"])).job_id
    write_files(workspace, {"deep/er/in": "now"})

    assert (await other.runner.get_job(job_id=ran.job_id)).artifacts[0].content == b"then"
    assert (await other.runner.replay_job(job_id=ran.job_id)).matches
    first = await eventually(last_heard)
    await eventually(lambda: last_heard() > first)
    watcher = other.using(replace(other.context, patience=0.1))
    assert (await watcher.runner.get_job(job_id=id)).status == runner.JOB_STATUS_RUNNING
    assert (await other.runner.cancel_job(job_id=id)).status == runner.JOB_STATUS_CANCELLED


async def test_collecting_spares_another_nodes_evidence(node, workspace, monkeypatch):
    monkeypatch.setattr(sharing, "_GRACE_SECONDS", 0)
    one, other = node("one"), node("other")
    make_repository(workspace, {"a": "evidence"})
    kept = (await one.runner.run_command(argv=["cat", "a"])).job_id
    await one.runner.keep_jobs(job_ids=[kept], branch="ferrum/only-there")
    write_files(workspace, {"a": "of no interest"})
    await one.runner.run_command(argv=["cat", "a"])

    assert (await other.runner.collect_jobs(everything=True)).records_dropped == 1
    assert (await other.runner.replay_job(job_id=kept)).matches
    with psycopg.connect(one.settings.database_url) as connection:
        contents = connection.execute("SELECT content FROM ferrum_snapshots.objects").fetchall()
    assert (b"of no interest",) not in contents


async def test_a_run_is_followed_and_stopped_from_another_node(node, workspace):
    one, other = node("one"), node("other")
    files = {
        "TASKS.md": "- [ ] Mend it\n  test: test_a.py\n",
        "test_a.py": "def test():\n  assert 0",
    }
    make_repository(workspace, files)
    id = (await one.agent.start_run(agent_command="sleep 600")).run_id
    async with aclosing(other.agent.watch_run(run_id=id)) as watching:
        await anext(watching)
        await other.agent.stop_run(run_id=id)
        *_, last = [news async for news in watching]
    assert "stopped it from elsewhere" in last.run.error
    await eventually(lambda: not one.channel.background_work)


async def test_an_old_dreams_file_on_another_node_undoes_nothing(node, monkeypatch):
    monkeypatch.setattr(journal, "_KEPT_EDITIONS", 1)
    one, other = node("one"), node("other")
    for task in ("Fix the cart", "Add coupons"):
        await log_wrong_command(one, task)
    await dream(one)
    [lesson] = await lessons(other)
    await one.learning.decide_lesson(id=lesson.id, decision="DECISION_RETIRE")
    assert await lessons(other) == await lessons(one)
    assert lesson not in await lessons(other)


@asynccontextmanager
async def with_an_idle_worker(node):
    """It is of the same node, where its lock keeps it on the roster without a heartbeat."""
    async with aclosing(Roster(node.settings)) as worker:
        await worker.beat(WORKER)
        yield


async def test_a_command_that_no_worker_takes_still_gets_the_files_as_submitted(node, workspace):
    one = node("one")
    write_files(workspace, {"a": "submitted"})
    async with with_an_idle_worker(one):
        id = (await one.relay.submit_job(argv=["cat", "a"])).job_id
        write_files(workspace, {"a": "later"})
    assert (await one.relay.get_job(job_id=id, wait_seconds=60)).stdout == "submitted"


async def test_what_git_ignores_doesnt_travel_from_a_subfolder(node, workspace):
    one = node("one")
    make_repository(workspace, {".gitignore": ".env\n", "api/.env": "private", "api/a": ""})
    async with with_an_idle_worker(one):
        await one.relay.submit_job(argv=["true"], workspace=str(workspace / "api"))
    [job] = await one.channel.service("relay")._jobs.store.latest("local", 0, Page(0, 1))
    assert (job.parcel, job.travels) == ("", False)


async def test_a_mailbox_gets_the_repository_however_long_a_person_takes(
    node, workspace, monkeypatch
):
    one = node("one")
    make_repository(workspace, {"a": "1"})
    setup = at_the_desk()
    setup.implementer.command = "true"
    await one.team.submit(goal="Mend it", setup=setup)
    [asked] = (await one.mail.poll_mail(recipient="desk", wait_seconds=60)).messages
    assert json.loads(asked.body)["parcel"]

    next_week = SimpleNamespace(time=lambda: time.time() + packs.KEPT_SECONDS + 60)
    monkeypatch.setattr(packs, "time", next_week)
    assert not (await one.channel.service("team").prune(0))["copies of repositories"]
