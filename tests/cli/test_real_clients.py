"""The real client programs, on the settings that `ferrum connect` wrote."""

import subprocess

import pytest

from tests.cli.model_mock import tool_caller
from tests.support import PROGRAMS, require_installed, write_files

pytestmark = pytest.mark.long

NOTE = "what only the tool can know"


@pytest.fixture
def start(environ, workspace):
    """Runs a client in the workspace. It knows of Ferrum only through its settings."""
    write_files(workspace, {"note.txt": NOTE})

    def run(name, *arguments, **variables):
        env = {"HOME": environ["HOME"], "PATH": f"{PROGRAMS}:/usr/bin:/bin", **variables}
        done = subprocess.run(
            [require_installed(name), *arguments],
            env=env,
            cwd=workspace,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=180,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


@pytest.fixture(params=["local", "remote"])
def connect(request, cli, shared_root):
    """Connects a client, and gives the variables that the user must then set."""
    if request.param == "local":
        return lambda client: cli("connect", client) and {}
    server = request.getfixturevalue("shared_server")
    write_files(shared_root, {"note.txt": NOTE})
    token = {"FERRUM_TOKEN": server.token}
    return lambda client: cli("connect", client, "--connect", server.grpc) and token


@pytest.fixture
def model():
    with tool_caller("read_file", {"path": "note.txt"}) as url:
        yield url


def test_claude_code_calls_a_tool(connect, start, model):
    answer = start(
        *("claude", "-p", "Read the note.", "--allowedTools", "mcp__ferrum__read_file"),
        ANTHROPIC_BASE_URL=model,
        ANTHROPIC_API_KEY="unused",
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
        **connect("claude-code"),
    )
    assert NOTE in answer


def test_codex_calls_a_tool(connect, start, model, user):
    settings = f"""\
model = "mock"
model_provider = "mock"
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false

[model_providers.mock]
name = "mock"
base_url = "{model}/v1"
wire_api = "responses"
"""
    write_files(user, {".codex/config.toml": settings})
    variables = connect("codex")
    assert NOTE in start("codex", "exec", "--skip-git-repo-check", "Read the note.", **variables)


# It calls no tool, so a local entry would show nothing that this one doesn't.
@pytest.mark.parametrize("connect", ["remote"], indirect=True)
def test_gemini_connects(connect, start, user):
    settings = '{\n  // mine\n  "privacy": {"usageStatisticsEnabled": false}\n}\n'
    write_files(user, {".gemini/settings.json": settings})
    listed = start("gemini", "mcp", "list", GEMINI_CLI_TRUST_WORKSPACE="true", **connect("gemini"))
    assert "(stdio) - Connected" in listed
