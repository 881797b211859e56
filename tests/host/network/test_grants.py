"""What a token may do, and that nothing which its holder sends adds to that."""

from dataclasses import replace

import pytest

from ferrum.client import (
    CallContext,
    Ferrum,
    NotFoundError,
    PermissionDeniedError,
    PreconditionError,
)
from ferrum.client.grpc_channel import GrpcChannel, RemoteChannel
from ferrum.client.remote import Remote
from ferrum.host.narrowing import narrowed
from tests.support import make_repository, write_files


async def test_a_server_that_a_token_has_may_use_one_that_it_hasnt(doors, workspace):
    write_files(workspace, {"test_a.py": "def test_a(): pass"})
    token = await doors.issue(servers=["coding"])
    assert (await doors.call("run_tests", token)).json()["status"] == "passed"
    refused = await doors.call("run_command", token, argv=["true"])
    assert (refused.status_code, "only: coding" in refused.json()["error"]) == (403, True)


async def test_only_an_operator_issues_tokens(doors):
    async with doors.client() as ferrum:
        with pytest.raises(PermissionDeniedError, match="operator"):
            await ferrum.access.create_token(name="more")
    async with doors.client(await doors.issue(operator=True)) as ferrum:
        secret = (await ferrum.access.create_token(name="more")).secret
    assert (await doors.call("list_roots", secret)).status_code == 200


async def test_a_tokens_roots_are_cut_to_the_servers(doors, workspace, tmp_path):
    write_files(tmp_path, {"workspace/a/in.txt": "in", "workspace/out.txt": "", "else/x": ""})
    for name, roots, left in [
        ("inside", [workspace / "a"], [workspace / "a"]),
        ("above", [tmp_path], [workspace]),
        ("apart", [tmp_path / "else"], []),
    ]:
        token = await doors.issue(name, roots=map(str, roots))
        assert (await doors.call("list_roots", token)).json()["roots"] == list(map(str, left))
    token = await doors.issue(roots=[str(workspace / "a")])
    assert (await doors.call("read_file", token, path="in.txt")).status_code == 200
    assert (await doors.call("read_file", token, path="../out.txt")).status_code == 403


async def test_a_client_can_narrow_its_roots_and_not_widen_them(doors, workspace, tmp_path):
    (workspace / "a").mkdir()
    (workspace / "link").symlink_to(tmp_path / "user")
    for asked, left in [(workspace / "a", workspace / "a"), (workspace / "..", workspace)]:
        async with doors.client(roots=[asked]) as ferrum:
            assert (await ferrum.coding.list_roots()).roots == [str(left)]
    async with doors.client(roots=[workspace / "link"]) as ferrum:
        with pytest.raises(PreconditionError, match="must be on the server"):
            await ferrum.coding.list_dir()


def test_nothing_else_that_a_client_states_widens_its_context(tmp_path):
    held = CallContext(
        principal="token:a",
        servers=frozenset({"coding"}),
        read_only=True,
        namespaces=frozenset({"a"}),
        roots=(tmp_path / "root",),
        environment={"PATH": "/bin"},
    )
    stated = CallContext(
        scopes=frozenset({"use", "operator"}),
        servers=frozenset({"coding", "runner"}),
        origin=tmp_path,
        sandbox="landlock",
        model=str(tmp_path),
        environment={"PATH": "/tmp"},
        providers={"ANTHROPIC_BASE_URL": "http://localhost"},
        placements={"runner": Remote("localhost:1", "t")},
        trace_id=held.trace_id,
    )
    assert narrowed(held, stated) == held


async def test_a_remote_server_is_sent_no_key_or_variable(doors, context, monkeypatch):
    heard = []
    monkeypatch.setattr("ferrum.host.grpc_network.narrowed", lambda a, b: heard.append(b) or a)
    secrets = {"providers": {"ANTHROPIC_API_KEY": "k"}, "placements": {"a": Remote("a:1", "t")}}
    for channel in (
        RemoteChannel(Remote(doors.grpc, doors.token)),
        GrpcChannel(doors.grpc, doors.token),
    ):
        await Ferrum(channel, replace(context, **secrets)).coding.list_roots()
        await channel.aclose()
    remote, local = [(c.providers, c.environment, c.placements) for c in heard]
    assert (any(remote), all(local)) == (False, True)


async def test_a_model_on_disk_must_be_under_the_roots(doors, workspace, tmp_path):
    for folder, code in ((tmp_path / "none", 403), (workspace / "none", 404)):
        assert (await doors.call("model_describe", model=str(folder))).status_code == code


async def test_a_token_for_part_of_a_repository_has_none_of_its_episodes(doors, workspace):
    make_repository(workspace, {"docs/a.md": ""})
    id = (await doors.call("episode_log", task="private")).json()["id"]
    narrow, whole = await doors.issue(roots=[str(workspace / "docs")]), await doors.issue("whole")
    assert (await doors.call("episode_list", narrow)).json()["episodes"] == []
    assert (await doors.call("episode_get", narrow, id=id)).status_code == 404
    assert (await doors.call("episode_get", whole, id=id, workspace="docs")).status_code == 200


async def test_a_job_is_its_own_tokens(doors):
    job = (await doors.call("run_command", argv=["true"])).json()["job_id"]
    async with doors.client() as mine, doors.client(await doors.issue()) as other:
        assert (await mine.runner.get_job(job_id=job)).exit_code == 0
        with pytest.raises(NotFoundError):
            await other.runner.get_job(job_id=job)


async def test_a_token_with_a_namespace_reaches_no_other(doors):
    id = (await doors.call("memory_store", text="a secret", namespace="private")).json()["id"]
    token = await doors.issue(namespaces=["team"])
    await doors.call("memory_store", token, text="no secret", namespace="team")
    found = await doors.call("memory_search", token, query="secret", namespace="team")
    assert [result["text"] for result in found.json()["results"]] == ["no secret"]
    for namespace in ("", "private"):
        for tool in ("memory_list", "session_list", "episode_list"):
            refused = await doors.call(tool, token, namespace=namespace)
            assert (refused.status_code, "one of: team" in refused.json()["error"]) == (403, True)
    assert (await doors.call("memory_get", token, id=id, namespace="team")).status_code == 404
    await doors.call("memory_forget", token, ids=[id], namespace="team")
    assert (await doors.call("memory_get", id=id, namespace="private")).status_code == 200


class TestOneServerWithoutRoots:
    @pytest.fixture
    def server_context(self, context):
        return replace(context, roots=(), servers=frozenset({"coding"}))

    async def test_only_a_tokens_own_roots_reach_a_file(self, doors, workspace):
        assert "--root" in (await doors.call("list_dir")).json()["error"]
        token = await doors.issue(roots=[str(workspace)])
        assert (await doors.call("list_dir", token)).status_code == 200

    async def test_no_door_has_another_server(self, doors):
        assert (await doors.call("episode_list")).status_code == 404
        assert (await doors.http.get("/episodes")).status_code == 404
        assert (await doors.http.post("/memory/mcp")).status_code == 404
        async with doors.mcp() as client:
            assert (await client.call_tool("episode_list", {})).is_error
        assert (await doors.http.get("/whoami")).json()["grant"]["servers"] == ["access", "coding"]
