"""An issue on its way to the merge."""

import asyncio
import json
from dataclasses import replace
from functools import partial

import pytest

from ferrum.api.agent.v1.agent_client import AgentClient
from ferrum.api.agent.v1.verify_pb2 import VERDICT_VERIFIED, VerifyChangeResponse
from ferrum.api.graph.v1.plans_pb2 import PLAN_STATUS_DONE
from ferrum.api.persona.v1.persona_pb2 import KIND_PREFERENCE, KIND_SKILL
from ferrum.api.team.v1 import workflow_pb2 as pb
from ferrum.client import PermissionDeniedError, PreconditionError
from ferrum.engines.origin import Origin
from ferrum.services.team.roles.local import Local
from tests.anthropic_mock import AnthropicMock
from tests.services.team.support import (
    APPROVED,
    FIXED,
    PROJECT,
    at_the_desk,
    change,
    decide,
    in_turn,
    plan,
    rested,
    standing,
    states,
    work,
)
from tests.support import eventually, git, make_repository, write_files

MODEL = "claude-sonnet-4-6"
UNREVIEWED = {"shape": "planner_executor"}


def commit(repository, files):
    write_files(repository, files)
    git(repository, "add", "--all")
    git(repository, "commit", "--quiet", "--message=Meanwhile")


async def test_a_model_plays_every_role_and_a_person_has_the_last_word(operator, repository):
    def answer(request):
        prompt = json.dumps(request)
        if "Plan it" in prompt or "Review it" in prompt:
            return json.dumps(plan("fix") if "Plan it" in prompt else APPROVED)
        return f"```python\n{FIXED}```"

    await operator.persona.set_asset(kind=KIND_PREFERENCE, name="style", text="Fix only `add`.")
    with AnthropicMock(answer) as host:
        keys = {"ANTHROPIC_API_KEY": "k", "ANTHROPIC_BASE_URL": host.url}
        operator = operator.using(replace(operator.context, providers=keys))
        ferrum = operator.using(operator.context.without_operator())
        setup = pb.Setup(everyone=pb.Member(agent="steps", model=MODEL))
        waiting = await work(ferrum, setup=setup)
    assert standing(waiting) == "awaiting_approval", waiting.error
    assert "Fix only `add`." in json.dumps(host.requests[0].body)
    assert "trajectory score" in json.dumps(host.requests[-1].body)
    assert (repository / "calc.py").read_text() == PROJECT["calc.py"]
    assert waiting.commit in waiting.approval.description
    assert waiting.reviews[0].verification.red_to_green == ["tests/test_calc.py::test_add"]
    with pytest.raises(PermissionDeniedError):
        await ferrum.team.decide(id=waiting.approval.id, approve=True)

    done = await decide(operator, waiting, reason="Looks right.")
    assert (standing(done), done.merge_commit) == ("done", waiting.commit)
    assert (repository / "calc.py").read_text() == FIXED
    assert await states(ferrum, done) == [
        *("planning", "executing", "reviewing", "awaiting_approval", "merging", "done")
    ]
    bill = (await ferrum.metering.report_usage()).total
    assert (bill.calls, bill.input_tokens + bill.output_tokens) == (3, done.measures.spent.tokens)
    assert (await ferrum.graph.get_plan(plan_id=done.plan_id)).plan.status == PLAN_STATUS_DONE
    decisions = await ferrum.memory.search_memories(query="approved", kind="decision")
    assert any("Looks right." in one.text for one in decisions.results)
    skills = (await ferrum.persona.list_assets(kind=KIND_SKILL, namespace="team")).assets
    assert {one.name: one.skill.total.successes for one in skills} == dict.fromkeys(
        ("planner", "implementer", "reviewer"), 1
    )


@pytest.mark.long
async def test_commands_can_plan_and_review(operator, repository, writers):
    def answering(reply):
        return pb.Member(command=f"grep -q schema && echo '{json.dumps(reply)}' >FERRUM_ANSWER")

    setup = at_the_desk(shape="reviewer_loop")
    setup.planner.CopyFrom(answering(plan("fix")))
    setup.reviewer.CopyFrom(answering(APPROVED))
    with pytest.raises(PermissionDeniedError, match="operator"):
        await work(operator.using(operator.context.without_operator()), setup=setup)
    done = await work(operator, setup=setup, kind=pb.KIND_DOCUMENT)
    assert (standing(done), done.document) == ("done", "On fix."), done.error
    assert done.reviews[0].summary == APPROVED["summary"]


async def test_steps_run_side_by_side_and_one_that_conflicts_is_redone(ferrum, repository, desk):
    both = asyncio.Barrier(2)

    async def implement(request):
        if request["task"].endswith("last"):
            return change("last.txt", "last\n")
        if request["patch"]:
            return change("notes.txt", "one\ntwo\n", "one\n")
        await both.wait()
        return change("notes.txt", "one\n") if request["task"].endswith("a") else await late()

    async def late():
        while not (await ferrum.team.get_patch()).patch:
            await asyncio.sleep(0.05)
        return change("notes.txt", "two\n")

    desk.replies |= {"plan_request": plan("a", "b", ("last", "a", "b")), "task_request": implement}
    done = await work(ferrum, setup=at_the_desk(**UNREVIEWED))
    assert [(step.tries, step.conflicts) for step in done.steps] == [(1, 0), (2, 1), (1, 0)]
    assert git(repository, "show", f"{done.branch}:notes.txt") == "one\ntwo"
    assert "+two" in desk.requests[-1]["patch"]
    assert (done.measures.recoveries, git(repository, "rev-parse", "main")) == (1, done.base_commit)


@pytest.mark.long
async def test_a_conflict_with_the_branch_is_redone_and_approved_anew(operator, repository, desk):
    first = await work(operator, setup=at_the_desk(integrator={"mailbox": "desk"}))
    commit(repository, {"calc.py": (moved := "def add(a, b):\n    return b - a\n")})
    desk.replies["task_request"] = change("calc.py", FIXED, moved)
    second = await decide(operator, first)
    assert (standing(second), desk.requests[-2]["role"]) == ("awaiting_approval", "integrator")
    assert (second.approval.id, second.commit) != (first.approval.id, first.commit)
    await operator.team.decide(id=first.approval.id, approve=True)
    assert standing(await rested(operator, first.id)) == "awaiting_approval"
    assert standing(await decide(operator, second)) == "done"
    assert ((repository / "calc.py").read_text(), len(desk.asked("merge_request"))) == (FIXED, 1)


@pytest.mark.long
async def test_failing_tests_send_the_work_back_and_later_stop_its_merge(
    operator, repository, desk
):
    wrong = "def add(a, b):\n    return a * b\n"
    desk.replies["task_request"] = in_turn(
        change("calc.py", wrong), change("calc.py", FIXED, wrong)
    )
    waiting = await work(operator, setup=at_the_desk(rounds=2), tests=["tests/test_calc.py"])
    assert [review.approved for review in waiting.reviews] == [False, True]
    assert "test_add" in desk.asked("task_request")[1]["instructions"]
    assert (len(desk.asked("review_request")), waiting.measures.rounds) == (1, 2)

    # Only the commit that was reviewed is merged, and only into the branch that was named.
    git(repository, "branch", "--force", waiting.branch, "main")
    with pytest.raises(PreconditionError, match="has changed since"):
        await decide(operator, waiting)
    git(repository, "branch", "--force", waiting.branch, waiting.commit)
    commit(repository, {"tests/test_sign.py": "import calc\ndef test(): assert calc.add(0, 1) < 0"})
    git(repository, "switch", "--quiet", "--create", "other")
    assert "check out main" in (await decide(operator, waiting)).error
    git(repository, "switch", "--quiet", "main")
    await operator.team.resume_workflow(id=waiting.id)
    refused = await rested(operator, waiting.id)
    assert (standing(refused), "test_sign" in refused.error) == ("error merge", True)
    assert (repository / "calc.py").read_text() == PROJECT["calc.py"]


async def test_a_step_that_brings_nothing_usable_fails(ferrum, repository, desk):
    replies = {
        "undone": {"done": False, "summary": "Too hard.", "patch": ""},
        "garbled": {"done": True, "summary": "", "patch": "no patch"},
        "outside": change("../outside.txt", "x\n"),
        "settings": change(".git/config", "x\n"),
    }
    desk.replies["plan_request"] = plan(*replies)
    desk.replies["task_request"] = lambda request: replies[request["task"].partition(".")[2]]
    failed = await work(ferrum, setup=at_the_desk(**UNREVIEWED))
    assert [step.status for step in failed.steps] == [pb.STEP_STATUS_FAILED] * len(replies)
    assert (standing(failed), git(repository, "branch")) == ("error step", "* main")


@pytest.mark.long
async def test_without_tests_it_is_suspect_and_a_late_cancel_is_too_late(
    operator, workspace, desk, monkeypatch
):
    async def advance_and_linger(origin, clone):
        await advance(origin, clone)
        await asyncio.Future()

    advance = Origin.advance_to
    monkeypatch.setattr(Origin, "advance_to", advance_and_linger)
    make_repository(workspace, {"a.txt": "a\n"})
    desk.replies["task_request"] = change("b.txt", "b\n")
    waiting = await work(operator)
    assert "nothing was tested" in waiting.approval.description
    await operator.team.decide(id=waiting.approval.id, approve=True)
    await eventually(lambda: git(workspace, "rev-parse", "main") == waiting.commit)
    assert (await operator.team.cancel(id=waiting.id)).state == pb.STATE_DONE


async def test_only_what_was_approved_is_merged_tested_and_into_its_target(
    operator, repository, desk, monkeypatch
):
    async def verify(client, **request):
        meanwhile()
        return VerifyChangeResponse(verdict=VERDICT_VERIFIED, job_ids=["job"])

    def fail_to_set_up():
        raise PreconditionError("the set-up failed")

    async def resumed():
        await operator.team.resume_workflow(id=first.id)
        return await rested(operator, first.id)

    monkeypatch.setattr(AgentClient, "verify_change", verify)
    start, meanwhile = git(repository, "rev-parse", "main"), lambda: None
    commit(repository, {"regretted.txt": "x"})
    first = await work(operator, steps=[pb.NewStep(key="fix", title="Fix")])
    git(repository, "reset", "--quiet", "--hard", start)
    second = await decide(operator, first)
    assert (standing(second), second.base_commit) == ("awaiting_approval", start)

    meanwhile = fail_to_set_up
    assert "the set-up failed" in (await decide(operator, second)).error
    meanwhile = partial(git, repository, "switch", "--quiet", "--create", "other")
    assert "check out main" in (await resumed()).error
    assert git(repository, "rev-parse", "main", "other").split() == [start, start]

    # As when two merges are approved together, and the other one lands first.
    git(repository, "switch", "--quiet", "main")
    landings = [lambda: None, partial(commit, repository, {"other.txt": "x"})]
    meanwhile = lambda: landings.pop()()  # noqa: E731
    assert (standing(await resumed()), landings) == ("done", [])
    assert (repository / "calc.py").read_text() == FIXED


async def test_a_worker_whose_clone_lacks_the_commit_is_told_to_fetch_it(ferrum, repository):
    request = {"id": "a", "role": "implementer", "type": "task_request", "instructions": "Fix."}
    request |= {"schema": {"properties": {"patch": {}}}, "base": "1" * 40}
    with pytest.raises(PreconditionError, match="fetch"):
        await ferrum.team.answer(request=json.dumps(request))


async def test_a_worker_answers_in_the_clone_that_has_the_commit(
    ferrum, repository, tmp_path, monkeypatch
):
    async def answer(local, request):
        return ", ".join(root.name for root in local.ferrum.context.roots)

    monkeypatch.setattr(Local, "answer", answer)
    roots = (make_repository(tmp_path / "first", {"other": ""}), repository)
    worker = ferrum.using(replace(ferrum.context, roots=roots))
    request = {"id": "a", "role": "planner", "type": "t", "instructions": "Plan.", "schema": {}}
    for base, root in ((git(repository, "rev-parse", "HEAD"), repository), ("", roots[0])):
        answered = await worker.team.answer(request=json.dumps(request | {"base": base}))
        assert answered.reply == root.name
