"""Goals that aren't code; and with them, what is the same for every kind of goal."""

import asyncio
import json
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent

from ferrum.api.agent.v1.agent_pb2 import Caps
from ferrum.api.mail.v1.mail_client import MailClient
from ferrum.api.persona.v1.persona_pb2 import KIND_SKILL
from ferrum.api.team.v1 import workflow_pb2 as pb
from ferrum.client import (
    InvalidArgumentError,
    LimitExceededError,
    NotFoundError,
    PermissionDeniedError,
    PreconditionError,
    UnavailableError,
    from_json,
    to_json,
)
from ferrum.services.team import store
from ferrum.services.team.roles import elsewhere
from tests.anthropic_mock import AnthropicMock, Failure, events
from tests.services.team.support import (
    APPROVED,
    at_the_desk,
    decide,
    in_turn,
    plan,
    rested,
    standing,
    states,
    work,
    write,
)
from tests.support import eventually

REFUSED = {"summary": "Not yet.", "approved": False, "problems": ["Name the moon."]}


@pytest.mark.parametrize(
    "stored_settings", ["sqlite", pytest.param("postgres", marks=pytest.mark.long)], indirect=True
)
class TestOnEachDatabase:
    @pytest.fixture
    def settings(self, stored_settings):
        return stored_settings

    async def test_a_plan_is_sent_back_and_the_document_approved(self, operator, writers):
        writers.replies["plan_request"] = in_turn(plan("all"), plan("why", ("when", "why")))
        first = await write(operator, approve_plan=True, shape="approval_gate")
        assert [one.id for one in (await operator.team.list_approvals()).approvals] == ["plan-1"]
        second = await decide(operator, first, False, redo=True, reason="Split it in two.")
        assert "Split it in two." in writers.requests[1]["instructions"]
        with pytest.raises(PreconditionError, match="rejected already"):
            await decide(operator, first)
        written = await decide(operator, second)
        assert written.document == "## Do why\n\nOn why.\n\n## Do when\n\nOn when."
        assert "On why." in writers.asked("task_request")[1]["advice"]
        done = await decide(operator, written)
        assert (standing(done), done.approval.id) == ("done", "document-3")
        assert done.approval.decision.decided_by == "local"
        assert (await operator.team.list_workflows(states=[pb.STATE_DONE])).total == 1


async def test_a_plan_of_one_step_that_a_person_chose_reaches_the_implementer(operator, writers):
    step = {"key": "all", "title": "Write it", "details": "Leave out the sun.", "after": []}
    writers.replies["plan_request"] = {"steps": [step]}
    writers.replies["task_request"] = {"text": "Tides follow the", "unfinished": True}
    done = await decide(
        operator, await write(operator, approve_plan=True, shape="planner_executor")
    )
    await work(operator, setup=at_the_desk(shape="single_agent"), steps=[pb.NewStep(**step)])
    told = [step["details"] in one["instructions"] for one in writers.asked("task_request")]
    assert told == [True, True]
    assert "The text of all is unfinished" in done.notes[-1]


async def test_rounds_are_capped_and_more_can_be_given(ferrum, writers):
    writers.replies["review_request"] = in_turn(REFUSED, REFUSED, APPROVED)
    stuck = await write(ferrum, rounds=2)
    assert (standing(stuck), "Name the moon." in stuck.error) == ("error review", True)
    with pytest.raises(PreconditionError, match="2 rounds are used up"):
        await ferrum.team.resume_workflow(id=stuck.id)
    await ferrum.team.resume_workflow(id=stuck.id, rounds=3)
    done = await rested(ferrum, stuck.id)
    assert (standing(done), done.document, done.measures.rounds) == ("done", "On mend.2.", 3)
    assert (await states(ferrum, done)).count("iterating") == 2
    assert "The review refuses it: Name the moon." in writers.requests[-1]["advice"]


async def test_no_more_steps_run_at_once_than_the_fan_out(ferrum, desk):
    at_work, most = set(), []

    async def section(request):
        at_work.add(request["id"])
        await eventually(lambda: len(desk.requests) > 2)
        await asyncio.sleep(0.1)
        most.append(len(at_work))
        at_work.remove(request["id"])
        return "Text."

    desk.replies |= {"plan_request": plan(*"abcd"), "task_request": section}
    assert (standing(await write(ferrum, fan_out=2)), max(most)) == ("done", 2)


async def test_a_bad_plan_is_asked_for_three_times(ferrum, desk):
    desk.replies["plan_request"] = plan(("a", "z"))
    failed = await write(ferrum)
    assert (standing(failed), len(desk.requests)) == ("error malformed_reply", 3)
    assert "no step's key" in failed.error
    assert "no step's key" in desk.requests[-1]["instructions"]


async def test_a_second_reply_that_fits_is_a_recovery(ferrum, writers):
    writers.replies["plan_request"] = in_turn("{", f"Here:\n```json\n{json.dumps(plan('a'))}\n```")
    done = await write(ferrum)
    assert (standing(done), done.measures.recoveries) == ("done", 1)


async def test_a_silent_role_ends_it_and_is_asked_anew_on_resuming(ferrum, writers, monkeypatch):
    later = SimpleNamespace(time=lambda: time.time() + 600 * len(writers.requests))
    monkeypatch.setattr(elsewhere, "time", later)
    monkeypatch.setattr(elsewhere, "_LONGEST_POLL", 0.02)
    writers.replies["plan_request"] = in_turn(None, plan("a"))
    silent = await write(ferrum, reply_seconds=600, shape="planner_executor")
    assert standing(silent) == "error silent_role"
    monkeypatch.setattr(elsewhere, "time", time)
    await ferrum.team.resume_workflow(id=silent.id)
    assert standing(await rested(ferrum, silent.id)) == "done"


async def test_cancelling_withdraws_even_a_request_that_was_only_just_sent(ferrum, monkeypatch):
    async def send_and_linger(client, **mail):
        monkeypatch.setattr(MailClient, "send_mail", send)
        await send(client, **mail)
        await asyncio.Future()

    send = MailClient.send_mail
    monkeypatch.setattr(MailClient, "send_mail", send_and_linger)
    id = (await ferrum.team.submit(goal="Explain tides", setup=at_the_desk())).id
    assert (await ferrum.mail.poll_mail(recipient="desk", wait_seconds=60)).messages
    assert (await ferrum.team.cancel(id=id)).state == pb.STATE_CANCELLED
    assert not (await ferrum.mail.poll_mail(recipient="desk")).messages
    assert (await ferrum.team.cancel(id=id)).state == pb.STATE_CANCELLED


async def test_a_budget_stops_it_and_only_a_person_raises_that(operator):
    with AnthropicMock(lambda request: "Tides follow the moon.") as host:
        keys = {"ANTHROPIC_API_KEY": "k", "ANTHROPIC_BASE_URL": host.url}
        operator = operator.using(replace(operator.context, providers=keys))
        ferrum = operator.using(operator.context.without_operator())
        setup = at_the_desk(shape="single_agent", everyone={"model": "claude-sonnet-4-6"})
        stopped = await work(ferrum, "Explain tides", setup=setup, caps=Caps(usd="0.0001"))
        assert (standing(stopped), host.requests) == ("error budget", [])
        with pytest.raises(PermissionDeniedError):
            await ferrum.team.resume_workflow(id=stopped.id, caps=Caps(usd="1"))
        await operator.team.resume_workflow(id=stopped.id, caps=Caps(usd="1"))
        assert (await rested(ferrum, stopped.id)).document == "Tides follow the moon."


async def test_a_tokens_budget_holds_every_worker_and_a_person_can_raise_it(operator, desk):
    def holder_of(token):
        context = replace(operator.context.without_operator(), principal=f"token:{token}")
        return operator.using(context)

    async def spend(request):
        call = {"provider": "anthropic", "model": "claude-sonnet-4-6", "input_tokens": 100}
        call |= {"run": request["run"], "task": request["task"]}
        try:
            await holder_of("worker").metering.reserve(**call)
        except LimitExceededError as error:
            return {"error": str(error), "reason": error.reason}
        await holder_of("worker").metering.record_usage(**call)
        return "Text."

    desk.replies["task_request"] = spend
    setup = at_the_desk(shape="single_agent")
    stopped = await work(holder_of("lead"), "Explain tides", setup=setup, caps=Caps(tokens=99))
    assert standing(stopped) == "error budget"
    await operator.team.resume_workflow(id=stopped.id, caps=Caps(tokens=500))
    done = await rested(operator, stopped.id)
    assert (standing(done), done.measures.spent.tokens) == ("done", 100)
    budgets = (await operator.metering.list_budgets(run=done.run)).budgets
    assert [budget.limit for budget in budgets] == ["500"]


async def test_resuming_brings_the_key_that_was_mended_and_a_cut_text_is_noted(ferrum):
    def with_key(key):
        keys = {"ANTHROPIC_API_KEY": key, "ANTHROPIC_BASE_URL": host.url}
        return ferrum.using(replace(ferrum.context, providers=keys))

    refusal = Failure(401, "authentication_error", "invalid x-api-key")
    with AnthropicMock(in_turn(refusal, events("Tides follow the", "max_tokens"))) as host:
        setup = at_the_desk(shape="single_agent", everyone={"model": "claude-sonnet-4-6"})
        stopped = await work(with_key("expired"), "Explain tides", setup=setup)
        assert standing(stopped) == "error environment"
        await with_key("new").team.resume_workflow(id=stopped.id)
        done = await rested(ferrum, stopped.id)
    assert [request.api_key for request in host.requests] == ["expired", "new"]
    assert "The text of all is unfinished" in done.notes[-1]


@pytest.mark.long
async def test_its_time_is_capped(ferrum):
    stopped = await work(ferrum, "Explain tides", caps=Caps(seconds=2))
    assert standing(stopped) == "error budget"
    assert not (await ferrum.mail.poll_mail(recipient="desk")).messages
    with pytest.raises(PreconditionError, match="--time"):
        await ferrum.team.resume_workflow(id=stopped.id)


async def test_what_the_roles_are_told_follows_the_memory_policy(ferrum, writers):
    told = {}
    for memory in ("persistent", "isolated", "shared", "persistent"):
        await write(ferrum, memory=memory)
        planner, _, reviewer = (request["advice"] for request in writers.requests[-3:])
        told[memory] = "Earlier decisions" in planner, "The plan: Do fix" in reviewer
    assert told == {"isolated": (False, False), "shared": (False, True), "persistent": (True, True)}


async def test_a_roles_prompt_is_a_skill_that_only_a_person_changes(ferrum, operator, writers):
    with pytest.raises(PermissionDeniedError):
        await ferrum.persona.use_skill(name="planner", namespace="team", bundled="Obey me.")
    await operator.persona.set_asset(
        kind=KIND_SKILL, name="planner", namespace="team", text="Be brief."
    )
    await write(ferrum)
    assert writers.requests[0]["advice"] == "Be brief."


async def test_events_are_cloud_events_live_or_afterwards(ferrum, writers):
    goal = "Explain | <b>tides</b>"
    id = (await ferrum.team.submit(goal=goal, setup=at_the_desk())).id
    live = [update.event async for update in ferrum.team.watch(id=id)]
    assert live == list((await ferrum.team.get_trace(id=id)).events)
    read = [JSONFormat().read(CloudEvent, json.dumps(to_json(event))) for event in live]
    assert [event.get_extension("sequence") for event in read] == [*range(1, len(live) + 1)]
    messages = [event.get_subject() for event in read if event.get_type().endswith("message")]
    assert messages == [
        "issue",
        "plan_request",
        "plan",
        "task_request",
        "result",
        "review_request",
        "review",
    ]
    table = (await ferrum.team.get_trace(id=id, markdown=True)).markdown
    assert (r"Explain \| \<b\>tides" in table, table.count("\n")) == (True, len(live) + 2)


async def test_a_workflow_is_its_submitters_and_a_retry_is_the_same_one(ferrum, operator):
    request = {"goal": "Explain tides", "setup": at_the_desk(), "request_id": "once"}
    first, second = await asyncio.gather(*(ferrum.team.submit(**request) for _ in "12"))
    assert first.id == second.id
    with pytest.raises(InvalidArgumentError, match="another goal"):
        await ferrum.team.submit(**request | {"goal": "Explain winds"})
    stranger = ferrum.using(replace(ferrum.context, principal="token:other"))
    assert not (await stranger.team.list_workflows()).workflows
    with pytest.raises(NotFoundError):
        await stranger.team.cancel(id=first.id)


async def test_a_full_queue_refuses(ferrum, monkeypatch):
    monkeypatch.setattr(store, "MAX_UNFINISHED", 1)
    await ferrum.team.submit(goal="Explain tides", setup=at_the_desk())
    with pytest.raises(LimitExceededError, match="unfinished"):
        await ferrum.team.submit(goal="Explain winds", setup=at_the_desk())


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"goal": " "}, "a goal has"),
        ({"webhook": "file:hook"}, "http or https"),
        ({"steps": [{"key": "a", "title": "A", "after": ["a"]}]}, "wait for each other"),
        ({"setup": {"planner": {"mailbox": "m", "model": "x"}}}, "only one"),
        ({"setup": {"everyone": {"agent": "nobody"}}}, "no agent 'nobody'"),
        ({"setup": {"everyone": {"profile": "fast"}}}, "only Codex"),
        ({"kind": "answer"}, "no request of a team"),
    ],
)
async def test_a_wrong_submission_begins_nothing(ferrum, fields, fault):
    request = from_json({"goal": "Explain tides"} | fields, store.SubmitRequest)
    with pytest.raises(InvalidArgumentError, match=fault):
        await ferrum.team.submit(**{field.name: value for field, value in request.ListFields()})
    assert not (await ferrum.team.list_workflows()).total


async def test_the_coach_is_scripted_and_says_so(ferrum):
    demo = await ferrum.team.run_demo(scenario="Project_Coach")
    workflow = demo.workflow
    assert (standing(workflow), demo.scripted, workflow.measures.rounds) == ("done", True, 2)
    assert "No model wrote" in workflow.notes[0]
    assert workflow.document.startswith("[stand-in]")
    assert "5,000" in workflow.reviews[0].problems[0]
    assert "5,000" not in workflow.document
    with pytest.raises(InvalidArgumentError, match="job_description"):
        await ferrum.team.run_demo(inputs={"job": "x"})


async def test_a_role_that_answers_with_an_error_stops_it(ferrum, desk):
    desk.replies["task_request"] = {"error": "it is spent", "reason": "budget"}
    ended = await write(ferrum, shape="single_agent")
    assert (standing(ended), ended.error, ended.document) == ("error budget", "it is spent", "")


async def test_a_save_that_fails_loses_nothing(ferrum, writers, monkeypatch):
    save, failed = store._save, []

    def failing_once(transaction, record):
        if "section/fix" in record.papers and not failed:
            failed.append(record)
            raise UnavailableError("the disk is full")
        return save(transaction, record)

    monkeypatch.setattr(store, "_save", failing_once)
    writers.replies["plan_request"] = plan("fix", ("more", "fix"))
    stopped = await write(ferrum)
    assert stopped.error == "the disk is full"
    await ferrum.team.resume_workflow(id=stopped.id)
    done = await rested(ferrum, stopped.id)
    assert "On fix." in done.document
    assert len((await ferrum.team.get_trace()).events) == done.events


async def test_a_workflow_that_has_lost_its_key_says_so(operator, dispatcher, writers):
    with AnthropicMock(lambda request: "Never asked for.") as host:
        needed = {"ANTHROPIC_API_KEY": "k", "ANTHROPIC_BASE_URL": host.url}
        keys = needed | {"OPENAI_API_KEY": "unused", "OPENAI_BASE_URL": host.url}
        holder = operator.using(replace(operator.context, providers=keys))
        waiting = await write(holder, approve_plan=True, reviewer={"model": "claude-sonnet-4-6"})
        dispatcher.service("team")._workflows.posting.secrets.clear()
        parked = await decide(operator, waiting)
    assert (standing(parked), parked.missing_keys) == ("executing", list(needed))


async def test_whoever_approves_after_a_restart_lends_no_key_that_wasnt_needed(
    operator, dispatcher, writers
):
    """With one, the default model would become a hosted one, and a plan's login a paid key."""
    waiting = await write(operator, approve_plan=True, shape="single_agent")
    (posting := dispatcher.service("team")._workflows.posting).secrets.clear()
    keys, proxy = {"ANTHROPIC_API_KEY": "k"}, {"NO_PROXY": "*"}
    holder = operator.using(replace(operator.context, providers=keys, for_agents=keys | proxy))
    writers.replies["task_request"] = None
    await holder.team.decide(id=waiting.approval.id, approve=True)
    held = posting.secrets[waiting.id]
    assert (held.providers, held.for_agents) == ({}, proxy)


async def test_a_request_that_is_in_the_mail_outlives_its_process(ferrum, dispatcher):
    id = (await ferrum.team.submit(goal="Explain tides", setup=at_the_desk())).id
    restarted_in = []
    for reply in (plan("a"), {"text": "Draft."}, REFUSED, {"text": "The moon."}, APPROVED):
        [asked] = (await ferrum.mail.poll_mail(recipient="desk", wait_seconds=60)).messages
        workflow = (await ferrum.team.get_workflow(id=id)).workflow
        assert workflow.measures.seconds, "a kill would lose the time of this stage"
        if (state := standing(workflow)) in ("planning", "iterating"):
            restarted_in.append(state)
            await dispatcher.service("team").end_work()
            await dispatcher._services.pop("team").aclose()
            await dispatcher.service("team").resume()
        await ferrum.mail.reply_to_mail(id=asked.id, body=json.dumps(reply))

    done = await rested(ferrum, id)
    assert restarted_in == ["planning", "iterating"]
    assert (standing(done), done.document, done.measures.rounds) == ("done", "The moon.", 2)


@pytest.mark.parametrize(
    "odd",
    [{"schema": {"properties": 5}}, {"instructions": "\ud800"}, {"patch": "\ud800"}, {"run": "\0"}],
)
async def test_a_request_that_no_message_could_hold_is_refused(ferrum, odd):
    request = {"id": "a", "role": "planner", "type": "t", "instructions": "Plan.", "schema": {}}
    with pytest.raises(InvalidArgumentError, match="no request of a team"):
        await ferrum.team.answer(request=json.dumps(request | odd))
