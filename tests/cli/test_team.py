"""The commands of a team's lead and of its workers."""

import json
import re
import subprocess
from dataclasses import replace

import httpx2
import pytest

from ferrum.api.mail.v1.mail_client import MailClient
from ferrum.api.metering.v1.metering_pb2 import UNIT_TOKENS, Labels
from ferrum.api.team.v1.team_client import TeamClient
from ferrum.api.team.v1.team_pb2 import AnswerResponse
from ferrum.api.team.v1.workflow_pb2 import Member
from ferrum.cli.team.command import from_the_top
from ferrum.cli.worker import _Post
from ferrum.client import Ferrum, PreconditionError, UnavailableError
from ferrum.client.context import OPERATOR, USE
from ferrum.host.catalogue import Catalogue
from ferrum.services.team.roles.local import Local
from tests.services.team.support import FIXED, GOAL, PROJECT, plan
from tests.serving import ferrum_serve
from tests.support import FERRUM, git, make_repository
from tests.terminal import terminal

APPROVES = (
    """command=echo '{"summary": "Good.", "approved": true, "problems": []}' >FERRUM_ANSWER"""
)
PLANS = f"command=echo '{json.dumps(plan('fix'))}' >FERRUM_ANSWER"


@pytest.mark.long
def test_a_plan_goes_to_workers_elsewhere_and_outlives_one(cli, workspace, environ, tmp_path):
    def ferrum(*words):
        return cli(*words).stdout

    def worker(command):
        words = ["worker", "--connect", served.grpc, "--lease", "3", "--once", "--agent", command]
        return subprocess.Popen([FERRUM, *words], env=theirs, cwd=clone, stderr=subprocess.PIPE)

    make_repository(workspace, PROJECT)
    git(tmp_path, "clone", "--quiet", workspace, clone := tmp_path / "clone")
    assert "ferrum approve plan-1" in ferrum(
        "plan", GOAL, "--planner", PLANS, "--reviewer", APPROVES
    )
    ferrum("approve", "Plan-1")
    with ferrum_serve(environ, "mail", "metering") as served:
        theirs = environ | {"FERRUM_HOME": str(tmp_path / "theirs"), "FERRUM_TOKEN": served.token}
        try:
            with worker("command=sleep 600") as doomed:
                assert b"Took a task_request" in doomed.stderr.readline() + doomed.stderr.readline()
                doomed.kill()
            with worker("command=sed -i 's/a - b/a + b/' calc.py") as second:
                assert second.wait(120) == 0, second.stderr.read()
        finally:
            cli("daemon", "stop", **theirs)
    assert "ferrum approve merge-2" in ferrum("team", "status", "--wait")
    assert "merge-2" in ferrum("approvals")
    assert "awaiting approval" in ferrum("status")
    assert "+    return a + b" in ferrum("team", "diff")
    assert json.loads(ferrum("team", "diff", "--json"))["patch"] == ferrum("team", "diff")
    assert json.loads(ferrum("approve", "merge-2", "--wait", "--json"))["state"] == "done"
    assert (workspace / "calc.py").read_text() == FIXED
    events = list(map(json.loads, ferrum("team", "trace", "--jsonl").splitlines()))
    assert (events[0]["specversion"], events[-1]["subject"]) == ("1.0", "done")
    assert "approved already" in cli("reject", "merge-2", code=2).stderr


def test_a_workflow_is_submitted_once_listed_and_cancelled(cli):
    submit = ("team", "submit", "Explain tides", "--document", "--agent", "mailbox=nobody")
    submit += ("--request-id", "tides", "--time", "1h", "--reply-time", "90")
    id = cli(*submit).stdout.strip()
    assert cli(*submit).stdout.strip() == id
    assert id in cli("team", "list").stdout
    assert cli("team", "cancel", id).stdout == "cancelled\n"
    shown = json.loads(cli("team", "status", "--wait", "--json", code=1).stdout)
    assert shown["setup"]["reply_seconds"] == 90


@pytest.mark.usefixtures("no_daemon")
def test_an_empty_goal_is_a_wrong_call(cli):
    assert "`goal` is required" in cli("team", "submit", "", "--document", code=2).stderr


@pytest.mark.long
def test_the_plain_routes(environ):
    with ferrum_serve(environ) as served:
        http = httpx2.Client(
            base_url=served.url, headers=served.headers, timeout=120, trust_env=False
        )
        with http:
            names = [one["name"] for one in http.get("/scenarios").json()["scenarios"]]
            assert names == ["project-coach", "coding"]
            demo = http.post("/demo", json={"scenario": "coding"}).json()
            assert (demo["scripted"], demo["workflow"]["state"]) == (True, "awaiting_approval")
            context = http.get(f"/context/{demo['workflow']['id']}").json()
            assert context["workflow"]["reviews"][0]["verification"]["verdict"] == "verified"
            assert context["shared"][0] == "The plan: Round the page count up"
            assert "message: review" in http.post("/demo", json={}).json()["log"]
            setup = {"everyone": {"mailbox": "nobody"}}
            id = http.post("/tasks", json={"goal": "Explain tides", "setup": setup}).json()["id"]
            assert http.post(f"/tasks/{id}/cancel").json() == {"state": "cancelled"}
            assert http.get("/context/team-0").status_code == 404


def test_no_tool_decides_for_a_person():
    assert [name for name in Catalogue.of(["team"]).tools if re.search("approv|decide", name)] == []


@pytest.mark.long
def test_a_worker_says_what_it_takes_and_how_it_ends(cli, environ, workspace):
    with terminal("worker", environ=environ, cwd=workspace) as (_, converse):
        converse("", "taking work from the queues")
        job = cli("relay", "submit", "--timeout", "1m", "true").stdout.strip()
        converse("", f"{job} is taken up.*{job} is now succeeded")
        id = cli("team", "submit", "Explain tides", "--document", "--agent", "command=false").stdout
        converse("", f"{id.strip()} is taken up for planning.* is now error")
    assert json.loads(cli("relay", "show", job, "--json").stdout)["status"] == "succeeded"


async def test_a_reply_that_no_message_can_hold_is_answered_with_an_error(
    dispatcher, context, monkeypatch
):
    """Given back, it would be paid for by one worker after another, and end each."""

    async def answer(client, **request):
        return AnswerResponse(reply="x" * 1_000_001)

    monkeypatch.setattr(TeamClient, "answer", answer)
    ferrum = Ferrum(dispatcher, context)
    await ferrum.mail.send_mail(sender="lead", recipient="w", type="TYPE_TASK_REQUEST", body="")
    await _Post(ferrum, "w", Member(), 60).serve(once=True)
    [reply] = (await ferrum.mail.poll_mail(recipient="lead")).messages
    assert "too large" in json.loads(reply.body)["error"]


async def test_a_reply_waits_for_the_server_and_may_come_second(dispatcher, context, monkeypatch):
    async def answer(client, **request):
        paid_for.append(request)
        return AnswerResponse(reply="Mine.")

    async def be_down_while_another_answers(client, id, **reply):
        monkeypatch.setattr(MailClient, "reply_to_mail", reply_to_mail)
        await reply_to_mail(client, id=id, body="Another's.", request_id=reply["request_id"])
        raise UnavailableError("the server is down")

    paid_for, reply_to_mail = [], MailClient.reply_to_mail
    monkeypatch.setattr(TeamClient, "answer", answer)
    monkeypatch.setattr(MailClient, "reply_to_mail", be_down_while_another_answers)
    monkeypatch.setattr("ferrum.cli.worker._PAUSE_SECONDS", 0)
    ferrum = Ferrum(dispatcher, context)
    for body in ("first", "second"):
        await ferrum.mail.send_mail(sender="lead", recipient="w", type="TYPE_INFO", body=body)
    await _Post(ferrum, "w", Member(), 60).serve(once=True)
    assert [one["request"] for one in paid_for] == ["first"]


async def test_a_worker_whose_own_budget_is_spent_leaves_the_request_to_others(
    dispatcher, context, monkeypatch
):
    async def spend(local, request):
        call = {"provider": "anthropic", "model": "claude-sonnet-4-6", "input_tokens": 100}
        await local.ferrum.metering.reserve(**call)

    monkeypatch.setattr(Local, "answer", spend)
    lead = Ferrum(dispatcher, replace(context, scopes=frozenset({USE, OPERATOR})))
    post = _Post(lead.using(replace(context, principal="token:w1")), "w", Member(), 60)
    request = {"id": "a", "role": "r", "type": "t", "instructions": "", "schema": {}, "run": "r"}
    body = json.dumps(request)
    await lead.mail.send_mail(sender="lead", recipient="w", type="TYPE_INFO", body=body)
    await lead.metering.set_budget(labels=Labels(token="w1"), unit=UNIT_TOKENS, limit="50")
    await lead.metering.set_budget(labels=Labels(run="r"), unit=UNIT_TOKENS, limit="500")
    with pytest.raises(PreconditionError, match="50 tokens left"):
        await post.serve(once=True)

    await lead.metering.set_budget(labels=Labels(run="r"), unit=UNIT_TOKENS, limit="5")
    await post.serve(once=True)
    [reply] = (await lead.mail.poll_mail(recipient="lead")).messages
    assert json.loads(reply.body)["reason"] == "budget"


def test_a_test_is_named_from_the_folder_in_which_it_is_typed(tmp_path):
    typed = ["test_a.py::test[x/../y]", "../test_b.py", str(tmp_path / "test_c.py")]
    named = [from_the_top(test, tmp_path / "api", tmp_path) for test in typed]
    assert named == ["api/test_a.py::test[x/../y]", "test_b.py", "test_c.py"]
