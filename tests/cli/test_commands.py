import json

import pytest

from tests.support import run_cli, write_files


def test_call_prints_the_result_as_json(workspace, environ):
    write_files(workspace, {"a.txt": "é\n"})
    done = run_cli("call", "read_file", '{"path": "a.txt"}', "--root", workspace, environ=environ)
    assert (done.returncode, json.loads(done.stdout)["content"], done.stderr) == (0, "é\n", "")


def test_call_reads_arguments_as_powershell_pipes_them(cli, workspace):
    arguments = '{"path": "a.txt", "content": "é"}\r\n'.encode("utf-16")
    cli("call", "write_file", "-", input=arguments)
    assert (workspace / "a.txt").read_text() == "é"


def test_an_env_file_gives_settings_that_the_environment_doesnt(cli, workspace, tmp_path):
    write_files(workspace, {"a.txt": ""})
    lines = f'# roots\r\nexport FERRUM_WORKSPACE_ROOTS="{workspace}"\r\nLANG=none\r\n'
    write_files(tmp_path, {".env": lines.encode("utf-8-sig")})
    done = cli("call", "glob", '{"pattern": "*"}', "--env-file", tmp_path / ".env", cwd="/")
    assert json.loads(done.stdout)["paths"] == ["a.txt"]


def test_tools_lists_names_and_with_json_schemas(cli):
    assert "  read_file " in cli("tools").stdout
    tools = json.loads(cli("tools", "runner", "--json").stdout)["tools"]
    assert tools[0]["inputSchema"]["required"] == ["argv"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["call", "raed_file"], "did you mean read_file?"),
        (["call", "read_file", "{path: a}"], "not valid JSON"),
        (["call", "read_file", "[]"], "must be a JSON object"),
        (["call", "read_file", "[" * 100_000], "nested too deeply"),
        (["call", "read_file", '{"path": 1}'], "`path` must be a string"),
        (["call", "read_file", '{"path": "image.png"}'], "binary"),
        (["call", "list_dir", "--root", "absent"], "absent does not exist"),
        (["call", "list_dir", "--env-file", "absent"], "absent does not exist"),
        (["call", "list_dir", "--env-file", "notes.txt"], "line 1 of notes.txt is not NAME=value"),
        (["mcp", "--root", "image.png"], "is not a folder"),
        (["mcp", "cooking"], "there is no server 'cooking'"),
        (["run", "absent"], "absent does not exist"),
        (["run"], "not in a git repository"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_wrong_call_gets_one_line_and_changes_nothing(
    cli, no_daemon, workspace, arguments, message
):
    write_files(workspace, {"image.png": b"\x89PNG\0\0\xff", "notes.txt": "two words"})
    done = cli(*arguments, code=2)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert message in done.stderr
    assert len(list(workspace.iterdir())) == 2
