"""Signing in, forms, and what goes wrong."""

import re
import subprocess
from contextlib import closing
from dataclasses import replace

import httpx2
import pytest

from ferrum.api.access.v1.access_pb2 import Grant
from ferrum.api.agent.v1.agent_pb2 import RUN_STATUS_FINISHED, Run, StartRunRequest, Task
from ferrum.api.experiments.v1.experiments_pb2 import Experiment, StartExperimentRequest
from ferrum.api.persona.v1.persona_pb2 import KIND_SKILL
from ferrum.client import to_json
from ferrum.console import sessions
from ferrum.console.sessions import new_link
from ferrum.engines.repository import repository_keys
from ferrum.services.agent import store as runs
from ferrum.services.experiments.store import Store
from tests.services.learning.episodes import dream, lessons, log_wrong_command
from tests.services.team.support import at_the_desk, decide, standing, work
from tests.support import FERRUM, make_repository, run_cli, write_files

SECTIONS = [
    "approvals",
    "workflows",
    "runs",
    "episodes",
    "search",
    "lessons",
    "prompts",
    "evals",
    "usage",
]


async def send(http, path, **fields):
    key = re.search(r'name="form_key" value="(.+?)"', (await http.get("/console/search")).text)[1]
    return await http.post(f"/console/{path}", data={"form_key": key, **fields})


async def planned(operator):
    return await work(
        operator, setup=at_the_desk(everyone={"mailbox": "workers"}, approve_plan=True)
    )


async def test_a_link_works_once_and_a_session_ends(http, operator, url, monkeypatch):
    front = await http.get("/")
    assert (front.status_code, "ferrum console" in front.text) == (401, True)
    assert "default-src 'none'" in front.headers["content-security-policy"]
    assert (await http.get(link := await new_link(operator, url))).status_code == 200
    assert "has been used" in (await http.get(link)).text
    assert (await http.post("/tools/memory_search", json={"query": "x"})).status_code == 401
    assert (await send(http, "leave")).status_code == 401
    monkeypatch.setattr(sessions, "SESSION_HOURS", 0)
    assert "sign-in has expired" in (await http.get(await new_link(operator, url))).text


async def test_only_an_operators_token_signs_in_and_only_while_it_lasts(http, operator):
    agent = await operator.access.create_token(name="agent")
    person = await operator.access.create_token(name="lead", grant=Grant(operator=True))
    assert (await http.post("/console/enter", data={"token": agent.secret})).status_code == 401
    assert (await http.get("/console/enter", params={"key": person.secret})).status_code == 401
    assert (await http.post("/console/enter", data={"token": person.secret})).status_code == 200
    assert person.secret not in str(dict(http.cookies))
    await operator.access.revoke_token(name="lead")
    assert (await http.get("/console/usage")).status_code == 401


@pytest.mark.long
async def test_another_site_cant_approve_and_a_changed_plan_cant_be(signed_in, operator, workers):
    first = await planned(operator)
    assert (
        await signed_in.post("/console/approvals/plan-1", data={"verdict": "approve"})
    ).status_code == 403
    for header in ({"sec-fetch-site": "same-site"}, {"origin": "http://elsewhere.test"}):
        signed_in.headers.update(header)
        key = await signed_in.get("/console/search", headers={"origin": str(signed_in.base_url)})
        form = {
            "form_key": re.search(r'form_key" value="(.+?)"', key.text)[1],
            "verdict": "approve",
        }
        assert (await signed_in.post("/console/approvals/plan-1", data=form)).status_code == 403
        del signed_in.headers[next(iter(header))]
    second = await decide(operator, first, False, redo=True, reason="Smaller.")
    stale = await signed_in.get("/console/approvals/plan-1")
    assert ("has changed since" in stale.text, "Approve" in stale.text) == (True, False)
    refused = await send(signed_in, "approvals/plan-1", verdict="approve")
    assert (refused.status_code, "rejected already" in refused.text) == (400, True)
    await send(signed_in, f"workflows/{second.id}/cancel")
    assert standing((await operator.team.get_workflow()).workflow) == "cancelled"


async def test_empty_pages_say_what_to_do_and_wrong_ones_what_is_wrong(signed_in):
    for section in ("", *SECTIONS):
        page = await signed_in.get(f"/console/{section}")
        assert (page.status_code, bool(re.search('class="empty"|open>', page.text))) == (200, True)
    for section in (
        "workflows",
        "runs",
        "jobs",
        "episodes",
        "approvals",
        "lessons",
        "none",
        "static",
    ):
        page = await signed_in.get(f"/console/{section}/unknown")
        assert (page.status_code, "<h1>Not found" in page.text) == (404, True), section
    for query in (
        "usage?days=x",
        "runs?page=-1",
        "prompts/nothing",
        "workflows/%00",
        "episodes?page=x",
    ):
        page = await signed_in.get(f"/console/{query}")
        assert (page.status_code, 'role="alert"' in page.text) == (400, True), query


@pytest.fixture
def damaged(home):
    write_files(home, {"db/metering.sqlite3": "damaged" * 100})


async def test_a_server_that_is_down_leaves_the_rest_of_the_overview(damaged, signed_in):
    overview, usage = await signed_in.get("/"), await signed_in.get("/console/usage")
    assert (overview.status_code, usage.status_code) == (200, 503)
    assert all(words in overview.text for words in ("metering.sqlite3", "Nothing needs you"))


async def test_lessons_and_prompts_are_decided_and_rolled_back(signed_in, operator):
    for task in ("Fix the cart", "Add coupons"):
        await log_wrong_command(operator, task)
    (before,) = (await dream(operator)).added
    assert "approved" in (await send(signed_in, "lessons/L1", decision="approve")).text
    await send(signed_in, "lessons/L1", decision="rollback")
    assert (await lessons(operator))[0].state == before.state
    skill = {"kind": KIND_SKILL, "name": "release"}
    await operator.persona.set_asset(**skill, text="Tag it.")
    await operator.persona.propose(**skill, text="Sign it.")
    action = re.search(
        r"/console/(proposals/\w+)", (await signed_in.get("/console/approvals")).text
    )[1]
    await send(signed_in, action, verdict="approve")
    assert (await operator.persona.use_skill(name="release")).text == "Sign it."
    await send(signed_in, "prompts/skill", name="release", version="1")
    assert (await operator.persona.use_skill(name="release")).text == "Tag it."


class TestWithTwoRepositories:
    @pytest.fixture
    def context(self, context, tmp_path):
        make_repository(other := tmp_path.resolve() / "other", {"other.txt": ""})
        return replace(context, roots=(*context.roots, other))

    async def test_a_tasks_lesson_is_its_own_repositorys_whichever_is_chosen(
        self, signed_in, operator, settings, context
    ):
        first, other = (operator.using(replace(context, roots=(r,))) for r in context.roots)
        for ferrum, retry in (first, "uv run pytest"), (other, "poetry run pytest"):
            for task in ("Fix the cart", "Add coupons"):
                episode = await log_wrong_command(ferrum, task, retry=retry)
            await dream(ferrum)
        episodes = {"served": episode, "elsewhere": "episode-0"}
        tasks = [Task(id=id, episode_id=one, lessons=["L1"]) for id, one in episodes.items()]
        run = Run(id="run-1", status=RUN_STATUS_FINISHED, executor={}, tasks=tasks)
        terms = runs.Terms(StartRunRequest(), None, "", "")
        with closing(runs.RunStore(settings)) as store:
            await store.add(runs.StoredRun(run, runs.Owner("local", "", ""), terms, episodes))

        page = (await signed_in.get("/console/runs/run-1/tasks/elsewhere")).text
        assert ("Lesson L1" in page, "lessons/L1" in page) == (True, False)
        page = (await signed_in.get("/console/runs/run-1/tasks/served")).text
        page = (await signed_in.get(re.search(r'href="(\S+lessons/L1.*?)"', page)[1])).text
        assert "poetry run pytest" in page

        await send(signed_in, "workspace", workspace="0")  # as in another tab
        form = dict(re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', page))
        await signed_in.post("/console/lessons/L1", data=form | {"decision": "retire"})
        states = [(await one.learning.explain_lesson(id="L1")).lesson for one in (first, other)]
        assert [to_json(one)["state"] for one in states] == ["trial", "retired"]


async def test_a_run_is_stopped(signed_in, operator, workspace):
    write_files(workspace, {"TASKS.md": "- [ ] Fix `add`\n"})
    id = (await operator.agent.start_run(agent_command="sleep 600")).run_id
    assert "Stop the run" in (await signed_in.get(f"/console/runs/{id}")).text
    assert "cancelled" in (await send(signed_in, f"runs/{id}/stop")).text


async def test_every_experiment_can_be_paged_to(signed_in, operator, settings, workspace):
    key, *_ = await repository_keys(workspace, operator.context)
    with closing(Store(settings)) as store:
        for number in range(1, 22):
            state = Experiment(id=f"experiment-{number}", started_at={"seconds": number})
            await store.add(state, StartExperimentRequest(), key, "local")
    shown, links = [], ["/console/evals"]
    while links:
        page = (await signed_in.get(links[0])).text
        shown += re.findall(r": experiment-(\d+)</h3>", page)
        links = re.findall(r'rel="next" href="(.+?)"', page)
    assert list(map(int, shown)) == list(range(21, 0, -1))


def test_the_command_serves_the_repository_or_finds_a_server(environ, workspace):
    make_repository(workspace, {"src/a.py": ""})
    saved = f"workspace_roots = ['{environ['HOME']}']"
    write_files(environ["XDG_CONFIG_HOME"], {"ferrum/ferrum.toml": saved})
    words = [FERRUM, "console", "--no-browser"]
    with subprocess.Popen(
        words, env=environ, cwd=workspace / "src", stdout=subprocess.PIPE, text=True
    ) as first:
        try:
            links = first.stdout.readline(), run_cli(*words[1:], environ=environ).stdout
            assert len({link.partition("?")[0] for link in links}) == 1
            with httpx2.Client(trust_env=False, timeout=60) as http:
                assert http.get(links[1].strip()).status_code == 303
                page = http.get(f"{links[1].partition('/enter')[0]}/search")
            assert f'title="{workspace}"' in page.text
        finally:
            first.terminate()
    assert first.returncode == 130
