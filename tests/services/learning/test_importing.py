import json
import os
from dataclasses import replace

import pytest
from atif import Trajectory

from ferrum.api.learning.v1.lessons_pb2 import STATUS_CANCELLED, STATUS_RUNNING
from ferrum.api.memory.v1 import memory_pb2
from ferrum.client import (
    Ferrum,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    to_json,
)
from ferrum.client.context import OPERATOR, USE
from tests.services.learning.support import lines, ran, used, user
from tests.services.memory.support import files_with
from tests.support import git, make_repository, write_files

START = [user("Fix dates", timestamp="2026-03-01T09:00:00Z"), *ran("pytest", "KeyError", 1)]
END = [user("Use UTC"), *used("Edit", {"file_path": "a.py"}, "Done"), *ran("pytest")]


@pytest.fixture
def client(dispatcher, context):
    return Ferrum(dispatcher, context)


async def imported(ferrum, *paths, **fields):
    return (await ferrum.learning.import_traces(paths=list(map(str, paths)), **fields)).report


async def tasks(ferrum, **fields):
    return [episode.task for episode in (await ferrum.memory.list_episodes(**fields)).episodes]


async def test_a_session_is_stored_once_and_replaced_as_it_grows(ferrum, workspace):
    async def changes(rows):
        write_files(workspace, {"s.jsonl": lines(rows)})
        foreseen = await imported(ferrum, "s.jsonl", dry_run=True)
        report = await imported(ferrum, "s.jsonl", domain="dates")
        assert report == foreseen
        (episode,) = (await ferrum.memory.list_episodes()).episodes
        (told,) = map(to_json, report.episodes)
        return told["change"], told["tool_calls"], to_json(episode).get("reward"), episode.id

    id = (first := await changes(START))[-1]
    assert first == ("added", 1, 0, id)
    assert await changes(START) == ("known", 1, 0, id)
    assert await changes(START + END) == ("replaced", 3, None, id)
    assert await changes(START) == ("known", 1, None, id)

    found = to_json(await ferrum.memory.get_episode(id=id))
    episode = found["episode"]
    assert (episode["outcome"], episode["domain"]) == ("passed", "dates")
    assert (episode["occurred_at"], episode["origin"]["session_id"]) == (START[0]["timestamp"], "s")
    assert episode["usage"] == {"prompt_tokens": 300, "cached_tokens": 270, "output_tokens": 15}
    assert found["prompts"] == [{"text": "Use UTC", "after_calls": 1}]
    calls = [
        (call["command"], call.get("exit_code"), call["edited"]) for call in found["tool_calls"]
    ]
    assert calls == [("pytest", 1, []), ("", None, ["a.py"]), ("pytest", 0, [])]


async def test_no_secret_reaches_the_data_folder(client, workspace, home, environ):
    secrets = ["ghp_" + "k3Y" * 12, "hunter2", "the-callers-own-key", environ["HOME"]]
    said = f"{secrets[0]} postgres://me:{secrets[1]}@db {secrets[2]} {secrets[3]}/a"
    rows = [user(said, cwd=secrets[3]), *ran(f"echo {said}", said, 1), user(said)]
    write_files(workspace, {"s.jsonl": lines(rows)})
    client = client.using(replace(client.context, providers={"OPENAI_API_KEY": secrets[2]}))
    await imported(client, "s.jsonl")
    assert await tasks(client) == ["[secret] postgres://me:[secret]@db [secret] ~/a"]
    assert files_with(home, "postgres://me")
    assert [secret for secret in secrets if files_with(home, secret)] == []


async def test_episodes_go_to_the_repository_that_was_worked_in(client, workspace, tmp_path):
    inside = make_repository(workspace / "inside", {"a": "1"})
    outside = make_repository(tmp_path.resolve() / "outside", {"a": "2"})
    folders = {"inside": inside / "gone", "outside": outside, "nowhere": "C:\\work", "nul": "/\0"}
    for name, folder in folders.items():
        write_files(
            workspace, {f"t/{name}.jsonl": lines([user(name, cwd=str(folder), sessionId=name)])}
        )
    await imported(client, "t")
    assert await tasks(client, workspace="inside") == ["inside"]
    assert sorted(await tasks(client)) == ["nowhere", "nul", "outside"]

    operator = client.using(replace(client.context, scopes=frozenset({USE, OPERATOR})))
    report = await imported(operator, "t", project=str(outside))
    assert (report.episodes[-1].repository, report.other_files) == (str(outside), 2)
    assert await tasks(client.using(replace(client.context, roots=(outside,)))) == ["outside"]
    await imported(client, "t", namespace="all")
    assert len(await tasks(client, namespace="all")) == 4


async def test_a_project_has_the_sessions_of_its_other_worktrees(client, workspace):
    main = make_repository(workspace / "main", {"a": "1"})
    git(main, "worktree", "add", "--quiet", str(workspace / "feature"))
    for name in ("main", "feature", "other"):
        said = user(name, cwd=str(workspace / name / "src"), sessionId=name)
        write_files(workspace, {f"t/{name}.jsonl": lines([said])})
    for project, worked in {"main": 2, "feature": 2, "t": 0}.items():
        assert (await imported(client, "t", project=project, dry_run=True)).added == worked


async def test_a_bad_file_spoils_nothing_and_links_lead_nowhere(client, workspace, tmp_path):
    good = lines([*START, {"type": "novel"}]) + '{"type": "us'
    write_files(workspace, {"a.json": "{oops", "b.JSONL": good, "c.json": "{}", "d.txt": "?"})
    write_files(tmp_path, {"private.jsonl": lines([user("Private", sessionId="p")])})
    (workspace / "link.jsonl").symlink_to(tmp_path / "private.jsonl")
    os.mkfifo(workspace / "pipe.json")
    report = await imported(client, ".")
    assert (await tasks(client), report.other_files) == (["Fix dates"], 1)
    assert (report.skipped, report.skipped_rows) == (2, {"novel": 1, "unreadable": 1})
    assert [os.path.basename(one.path) for one in report.problems] == ["a.json", "pipe.json"]
    for path, error, cause in (
        ("link.jsonl", PermissionDeniedError, "outside the workspace roots"),
        ("none", NotFoundError, "does not exist"),
        ("c.json", InvalidArgumentError, "c.json: it holds no conversation"),
    ):
        with pytest.raises(error, match=cause):
            await imported(client, path)


async def test_an_import_that_outlasts_the_call_is_waited_for_or_cancelled(client, workspace):
    write_files(workspace, {"s.jsonl": lines(START)})
    hasty = client.using(replace(client.context, patience=0)).learning
    first = await hasty.import_traces(paths=["s.jsonl"])
    assert first.status == STATUS_RUNNING
    assert (await hasty.wait_import(id=first.id, cancel=True)).status == STATUS_CANCELLED
    second = await hasty.import_traces(paths=["s.jsonl"], limit=0)
    report = (await client.learning.wait_import(id=second.id)).report
    assert (report.added, list(report.episodes)) == (1, [])


async def test_an_export_is_valid_and_redacted_and_cannot_replace_a_verified_episode(client):
    calls = [memory_pb2.ToolCall(name="env", result="API_KEY=abcd1234 " + "x" * 19_000)] * 3
    logged = await client.memory.log_episode(
        task="Fix", tool_calls=calls, reward=1, outcome=memory_pb2.OUTCOME_VERIFIED
    )
    text = (await client.learning.export_trace(id=logged.id)).atif
    assert len(Trajectory.model_validate_json(text).steps) == 4
    assert "abcd1234" not in text
    forged = json.loads(text) | {"extra": {"ferrum": {"revision": 99, "outcome": "verified"}}}
    assert (await client.learning.record_trace(text=json.dumps(forged))).report.known == 1
    await client.learning.record_trace(text=json.dumps(forged), namespace="other")
    (copy,) = (await client.memory.list_episodes(namespace="other")).episodes
    assert (copy.outcome, copy.HasField("reward")) == (memory_pb2.OUTCOME_UNKNOWN, False)
