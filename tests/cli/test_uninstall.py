import json
import sys

import pytest

from tests.support import write_files


def texts(folder):
    files = [file for file in folder.rglob("*") if file.is_file() and file.suffix != ".bak"]
    return {file: file.read_text() for file in files}


def test_uninstall_undoes_everything_and_keeps_the_data(cli, user, workspace, home):
    write_files(user, {".bashrc": "alias l=ls\n", ".claude.json": '{\n  "projects": {}\n}'})
    before = texts(user)
    cli("connect", "claude-code")
    cli("connect", "codex", CODEX_HOME=str(user / "elsewhere"))
    cli("connect", "vscode", "--config", user / "profile/mcp.json")
    cli("connect", "gemini", "--project")
    for shell in ("bash", "zsh", "fish"):
        cli("completion", shell, "--install")
    cli("call", "agent_status", '{"run_id": "none"}', code=2)
    data, set_up = set(home.glob("db/*.sqlite3")), texts(user)

    assert "The daemon would stop" in cli("uninstall", "--dry-run").stdout
    assert texts(user) == set_up
    report = json.loads(cli("uninstall", "--json").stdout)
    assert (texts(user), texts(workspace)) == (before, {})
    cli("daemon", "status", code=1)
    assert report["kept"] == {"data": str(home)}
    assert set(home.glob("db/*.sqlite3")) == data != set()


def test_a_broken_file_doesnt_stop_the_rest(cli, user):
    cli("connect", "cursor")
    cli("connect", "gemini")
    write_files(user, {".cursor/mcp.json": "{"})
    assert "mcp.json is not valid JSON" in cli("uninstall", code=1).stderr
    assert (user / ".cursor/mcp.json").read_text() == "{"
    assert not (user / ".gemini/settings.json").exists()


@pytest.mark.parametrize(
    ("marker", "tool"), [("uv-receipt.toml", "uv tool"), ("pipx_metadata.json", "pipx")]
)
def test_it_names_the_tool_that_installed_the_program(cli, workspace, monkeypatch, marker, tool):
    write_files(workspace, {marker: ""})
    monkeypatch.setattr(sys, "prefix", str(workspace))
    assert f"run: {tool} uninstall ferrum-platform" in cli("uninstall").stdout
