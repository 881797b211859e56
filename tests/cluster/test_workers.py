"""Real workers: on SQLite in one data folder, and on PostgreSQL with no folder in common."""

import asyncio
import os
import signal
from dataclasses import replace

import pytest

from ferrum.api.relay.v1 import relay_pb2 as relay
from ferrum.api.team.v1 import workflow_pb2 as team
from ferrum.client import Ferrum
from tests.anthropic_mock import AnthropicMock
from tests.cluster.loads import Workflows
from tests.cluster.nodes import cluster_in
from tests.services.relay.site import Site
from tests.services.team.support import FIXED, GOAL, PROJECT, decide, standing, work
from tests.support import eventually, git, make_repository, write_files


class TestInOneDataFolder:
    @pytest.fixture
    async def cluster(self, tmp_path, environ):
        async with cluster_in(tmp_path, environ) as cluster:
            yield cluster

    @pytest.fixture
    def settings(self, cluster):
        return cluster.settings

    async def test_a_worker_takes_the_jobs_and_the_daemon_those_of_a_dead_worker(
        self, cluster, dispatcher, context
    ):
        worker = cluster.work("worker")
        await cluster.until_on_duty("worker")
        jobs = Ferrum(dispatcher, context).relay
        with Site() as site:
            id = (await jobs.submit_job(url=f"{site.url}/held")).job_id
            await eventually(lambda: site.asked, 60)
            worker.kill()
            site.open.set()
            job = await jobs.get_job(job_id=id, wait_seconds=90)
        assert (job.status, job.attempts, site.asked["/held"]) == (relay.STATUS_SUCCEEDED, 1, 2)


@pytest.mark.long
async def test_work_travels_and_outlives_those_who_do_it(tmp_path, environ, postgres):
    environ["FERRUM_DATABASE_URL"] = postgres()
    root = make_repository(tmp_path / "project", PROJECT | {".gitignore": ".venv\n"})
    with Site() as site, AnthropicMock(Workflows.model) as host:
        async with cluster_in(tmp_path, environ) as cluster:
            keys = {"ANTHROPIC_API_KEY": "k", "ANTHROPIC_BASE_URL": host.url}
            home = cluster.serve("home", root)
            other = cluster.serve("other", make_repository(tmp_path / "elsewhere", {}), **keys)
            worker = cluster.work("worker")
            async with cluster.steadily_on_duty("server", "server", "worker"):
                await a_change_is_made_by_the_worker_and_merged_at_home(home, other, worker)
                await a_workflow_whose_key_the_worker_lacks_goes_back(other, worker)
                await a_job_is_cancelled_from_anywhere(home, other, site)
                await a_workers_job_is_its_submitters_to_replay(home, worker)
                left = await work_is_left_to_a_worker_that_hangs(home, worker, site)
            await the_work_of_the_dead_is_adopted(*left, other, worker, site)


async def a_change_is_made_by_the_worker_and_merged_at_home(home, other, worker):
    fixer = team.Member(command="sed -i 's/a - b/a + b/' calc.py")
    said = '{"summary": "Good.", "approved": true, "problems": []}'
    reviewer = team.Member(command=f"echo '{said}' >FERRUM_ANSWER")
    setup = team.Setup(everyone=fixer, reviewer=reviewer)
    steps = [team.NewStep(key="fix", title=GOAL)]
    workflow = await work(home.ferrum, setup=setup, steps=steps)
    assert standing(workflow) == "awaiting_approval", workflow
    assert not [note for note in workflow.notes if "stays" in note]

    [job] = {*workflow.steps[0].job_ids[-1:]}
    record = (await other.ferrum.runner.get_record(job_id=job)).record
    assert os.fsdecode(record.site.workspace).startswith(str(worker.settings.home))
    assert (await other.ferrum.runner.replay_job(job_id=job)).matches
    assert standing(await decide(other.ferrum, workflow)) == "done"
    assert (home.root / "calc.py").read_text() == FIXED


async def a_workflow_whose_key_the_worker_lacks_goes_back(server, worker):
    setup = team.Setup(everyone=team.Member(agent="steps", model="claude-sonnet-4-6"))
    workflow = await work(server.ferrum, "Explain tides", setup=setup, kind=team.KIND_DOCUMENT)
    assert standing(workflow) == "done"
    assert f"{worker.node} can't work it: it lacks ANTHROPIC_API_KEY" in " ".join(workflow.notes)


async def a_job_is_cancelled_from_anywhere(home, other, site):
    id = (await home.ferrum.relay.submit_job(url=f"{site.url}/held-for-nothing")).job_id
    await eventually(lambda: site.asked)
    assert (await other.ferrum.relay.cancel_job(job_id=id)).status == relay.STATUS_CANCELLED
    pinned = await home.ferrum.relay.submit_job(argv=["true"], here=True)
    assert (
        await other.ferrum.relay.get_job(job_id=pinned.job_id, wait_seconds=60)
    ).node == home.node


async def a_workers_job_is_its_submitters_to_replay(home, worker):
    ordinary = home.ferrum.using(replace(home.ferrum.context, scopes=frozenset({"use"})))
    id = (await ordinary.relay.submit_job(argv=["git", "log", "-1", "--format=%H"])).job_id
    ran = await ordinary.relay.get_job(job_id=id, wait_seconds=60)
    assert ran.node == worker.node
    assert (await ordinary.runner.replay_job(job_id=ran.runner_job_id)).matches


async def work_is_left_to_a_worker_that_hangs(home, worker, site):
    """The repository is gone too by the time that the command runs."""
    fetch = await home.ferrum.relay.submit_job(url=f"{site.url}/held")
    await eventually(lambda: site.asked["/held"])
    os.kill(worker.pid, signal.SIGSTOP)
    write_files(home.root, {"draft": "uncommitted\n"})
    head = git(home.root, "rev-parse", "HEAD")
    command = await home.ferrum.relay.submit_job(argv=["sh", "-c", "cat draft; git rev-parse HEAD"])
    home.kill()
    assert await home.kill_daemon()
    home.root.rename(home.root.with_name("moved"))
    return fetch, command, head


async def the_work_of_the_dead_is_adopted(fetch, command, head, other, worker, site):
    worker.kill()
    site.open.set()
    waits = (other.ferrum.relay.get_job(job_id=j.job_id, wait_seconds=90) for j in (fetch, command))
    fetched, ran = await asyncio.gather(*waits)
    assert (fetched.text, fetched.node, site.asked["/held"]) == ("/held", other.node, 2)
    assert (ran.stdout, ran.node) == (f"uncommitted\n{head}\n", other.node), ran
