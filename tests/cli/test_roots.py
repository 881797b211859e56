import json

import pytest

from tests.support import write_files

SETTINGS = ".config/ferrum/ferrum.toml"
DESKTOP = ".config/Claude/claude_desktop_config.json"


@pytest.fixture
def folders(workspace):
    made = [workspace / name for name in ("a", 'b "é" \\')]
    for folder in made:
        folder.mkdir()
    return [str(folder) for folder in made]


def server(file):
    return json.loads(file.read_text())["mcpServers"]["ferrum"]


def test_roots_come_and_go_and_comments_stay(cli, user, folders):
    original = '# mine\nworkspace_roots = [\n  "~",  # home\n]\nsandbox = "auto"  # or not\n'
    write_files(user, {SETTINGS: original})
    cli("roots", "add", "a", folders[1], "./a/", user)
    assert json.loads(cli("roots", "list", "--json").stdout)["roots"] == ["~", *folders]
    listed = cli("call", "list_roots", cwd="/").stdout
    assert json.loads(listed) == {"roots": [str(user), *folders]}
    in_a_project = cli("call", "list_roots", cwd=folders[0]).stdout
    assert json.loads(in_a_project) == {"roots": folders[:1]}
    assert "Nothing needed" in cli("roots", "add", "a").stdout
    cli("roots", "remove", *folders)
    assert (user / SETTINGS).read_text() == original


def test_a_root_that_has_gone_is_marked_and_can_be_removed(cli, workspace, folders):
    cli("roots", "add", "a")
    (workspace / "a").rmdir()
    assert cli("roots", "list").stdout == f"{folders[0]} (missing)\n"
    cli("roots", "remove", "a")
    assert cli("roots", "list").stdout == ""


def test_roots_saved_as_one_text_become_a_list(cli, user, folders):
    write_files(user, {SETTINGS: f"workspace_roots = '{folders[0]}'\r\n".encode("utf-8-sig")})
    assert json.loads(cli("roots", "add", folders[1], "--json").stdout)["roots"] == folders


def test_a_desktop_entry_with_its_own_roots_follows(cli, user, folders):
    cli("connect", "claude-desktop", "coding", "--root", "a")
    cli("connect", "claude-code", "--root", "a")
    cli("connect", "cursor", "--connect", "127.0.0.1:1", "--root", "/srv/remote")
    cli("roots", "add", folders[1])
    assert server(user / ".cursor/mcp.json")["args"].count("--root") == 1
    assert server(user / DESKTOP)["args"][2:] == ["--root", folders[0], "--root", folders[1]]
    cli("roots", "remove", "a")
    assert server(user / DESKTOP)["args"] == ["mcp", "coding", "--root", folders[1]]
    listed = json.loads(cli("roots", "list", "--json").stdout)["clients"]
    assert [own["roots"] for own in listed] == [[folders[1]], [folders[0]]]


def test_saved_roots_reach_a_desktop_client_and_not_a_terminal_one(
    cli, environ, user, workspace, folders
):
    def roots(file, cwd):
        done = cli("call", "list_roots", cwd=cwd, **dict.fromkeys(environ) | server(file)["env"])
        return json.loads(done.stdout)["roots"]

    cli("connect", "claude-desktop")
    cli("connect", "claude-code")
    cli("roots", "add", "a")
    assert roots(user / DESKTOP, "/") == folders[:1]
    assert roots(user / ".claude.json", workspace) == [str(workspace)]
    assert roots(user / ".claude.json", "/") == []


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["add", "a", "absent"], 2, "absent does not exist"),
        (["add", "c:d"], 2, "can't have : in it"),
        (["remove", "a"], 2, "is not a root"),
        (["add", "a", "--dry-run"], 0, "+workspace_roots"),
    ],
)
def test_a_wrong_call_or_a_dry_run_saves_nothing(
    cli, user, workspace, folders, arguments, code, message
):
    (workspace / "c:d").mkdir()
    assert message in cli("roots", *arguments, code=code).output
    assert not (user / SETTINGS).exists()
