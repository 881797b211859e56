import json
import socket
import subprocess
from contextlib import nullcontext

import pytest

from ferrum.api.runner.v1.runner_pb2 import RunCommandResponse
from ferrum.cli.common.session import Session
from ferrum.cli.doctor.checks import clients
from tests.support import FERRUM, write_files

DESKTOP = ".config/Claude/claude_desktop_config.json"


@pytest.fixture
def doctor(cli):
    def run(*checks, code=0, **variables):
        report = json.loads(cli("doctor", *checks, "--json", code=code, **variables).stdout)
        assert report["ok"] == (code == 0)
        return [f"{c['status']} {c['name']}: {c['detail']} {c['remedy']}" for c in report["checks"]]

    return run


def test_a_new_installation_passes_without_the_network_or_a_daemon(doctor, home):
    with socket.create_server(("127.0.0.1", 0)) as hub:
        # Whoever runs the tests may have the default model.
        endpoint = f"http://127.0.0.1:{hub.getsockname()[1]}"
        found = doctor(HF_ENDPOINT=endpoint, FERRUM_MODEL="example/never-pulled")
        hub.setblocking(False)
        with pytest.raises(BlockingIOError):
            hub.accept()
    assert [line.partition(":")[0] for line in found if not line.startswith("warning")] == [
        *("ok data", "ok database", "ok git", "ok sandbox"),
        *("note model", "note embeddings", "ok clients", "note clients"),
    ]
    assert not (home / "daemon").exists()


@pytest.mark.long
def test_each_entry_is_started_as_its_client_would(cli, doctor, workspace):
    (workspace / "gone").mkdir()
    cli("connect", "claude-desktop")
    cli("connect", "cursor", "--root", "gone")
    cli("connect", "codex", "runner")
    cli("connect", "vscode", "--project")
    (workspace / "gone").rmdir()
    desktop, cursor, codex, vscode, _ = doctor("clients", code=1)
    assert desktop.startswith("warning")
    assert "no root Run `ferrum roots add DIR`" in desktop
    assert cursor.startswith("failed")
    assert "gone does not exist" in cursor
    assert "answers, with 6 tools" in codex
    assert f"tools, in {workspace}" in vscode


@pytest.mark.long
def test_remote_servers_are_tried_with_their_tokens(
    cli, doctor, environ, shared_server, shared_root
):
    token = shared_server.token
    cli("connect", "codex", "--connect", shared_server.grpc)
    assert f"in {shared_root}" in doctor("clients", FERRUM_TOKEN=token)[0]
    assert "is its token" in doctor("clients", code=1, FERRUM_TOKEN="wrong")[0]

    limited = cli("token", "create", "no-runner", "--server", "coding", **shared_server.environ)
    environ["FERRUM_RUNNER_ADDRESS"] = shared_server.grpc
    found = doctor("sandbox", "placed", FERRUM_TOKEN=token)
    assert [line.partition(":")[0] for line in found] == ["note sandbox", "ok placed"]
    assert "FERRUM_RUNNER_ADDRESS" in doctor("placed", code=1, FERRUM_TOKEN="wrong")[0]
    assert "only: access, coding" in doctor("placed", code=1, FERRUM_TOKEN=limited.stdout)[0]


@pytest.mark.parametrize(
    ("command", "script", "message"),
    [
        ("ferrum", "", "there is no program ferrum"),
        ("{}/ferrum", "echo ImportError: no grpc >&2", "ImportError: no grpc"),
        ("{}/ferrum", "cat >/dev/null", "no answer in"),
    ],
)
def test_a_server_that_doesnt_answer_fails(doctor, user, monkeypatch, command, script, message):
    if "no answer" in message:
        monkeypatch.setattr(clients, "ANSWER_SECONDS", 0.2)
    server = {"command": command.format(user), "args": ["mcp"]}
    settings = json.dumps({"mcpServers": {"ferrum": server}})
    write_files(user, {DESKTOP: settings, "ferrum": f"#!/bin/sh\n{script}\n"})
    (user / "ferrum").chmod(0o755)
    assert message in doctor("clients", code=1, PATH=str(user))[0]


def test_a_projects_entry_that_someone_changed_isnt_started(cli, doctor, workspace):
    cli("connect", "claude-code", "--project", "--name", "one")
    file = workspace / ".mcp.json"
    file.write_text(file.read_text().replace('"PATH"', '"PYTHONPATH"'))
    cli("connect", "claude-code", "--project", "--name", "two")
    cli("disconnect", "claude-code", "--project", "--name", "two")
    assert "wasn't started" in doctor("clients")[0]


def test_a_remedy_names_the_entry_and_the_file(doctor, cli, user):
    cli("connect", "cursor", "--name", "kb", "--config", file := user / "profile.json")
    file.write_text(file.read_text().replace(FERRUM, "/moved/ferrum"))
    assert f"`ferrum connect cursor --name kb --config {file}`" in doctor("clients", code=1)[0]


def test_a_broken_file_fails_only_if_ferrum_was_in_it(cli, doctor, user):
    cli("connect", "cursor")
    write_files(user, {DESKTOP: "{", ".cursor/mcp.json": "{"})
    assert [line.split()[0] for line in doctor("clients", code=1)[:2]] == ["warning", "failed"]


def test_a_sandbox_that_confines_nothing_is_found_out(doctor, monkeypatch):
    class Unconfined:
        async def unary(self, method, request, context):
            done = subprocess.run(request.argv, cwd=context.roots[0], capture_output=True)
            return RunCommandResponse(exit_code=done.returncode, stdout=done.stdout.decode())

    monkeypatch.setattr(Session, "host", lambda _: nullcontext(Unconfined()))
    (found,) = doctor("sandbox", code=1)
    assert (
        "can read other files, can read the data folder, can use the network, "
        "can write other files, can change the workspace unasked"
    ) in found


@pytest.mark.parametrize(
    ("check", "files", "variables", "message"),
    [
        ("git", {}, {"PATH": "/absent"}, "Install git"),
        ("git", {"user/.gitconfig": "[broken"}, {}, "bad config line"),
        ("sandbox", {}, {"PATH": "/absent", "FERRUM_SANDBOX": "bubblewrap"}, "isn't installed"),
        ("data", {"data": "a file"}, {}, "set FERRUM_HOME"),
        ("database", {"data/db/agent.sqlite3": "text" * 100}, {}, "agent.sqlite3 is damaged"),
        ("database", {}, {"FERRUM_DATABASE_URL": "postgresql://127.0.0.1:1/d"}, "its server runs"),
        ("model", {}, {"FERRUM_MODEL": "claude-sonnet-4-6"}, "ANTHROPIC_API_KEY"),
        ("embeddings", {}, {"FERRUM_EMBEDDING_MODEL": "/absent"}, "must hold tokenizer.json"),
        ("model", {}, {"FERRUM_MODEL": "/absent.gguf"}, "no model file"),
        ("roots", {}, {"FERRUM_WORKSPACE_ROOTS": "/absent"}, "ferrum roots remove /absent"),
        ("git", {"user/.config/ferrum/ferrum.toml": "sandbox ="}, {}, "not valid TOML"),
    ],
)
def test_a_fault_fails_with_its_cause(doctor, tmp_path, check, files, variables, message):
    write_files(tmp_path, files)
    (found,) = doctor(check, code=1, **variables)
    assert (found.startswith("failed"), message in found) == (True, True), found
