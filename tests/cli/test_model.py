import json
import os
import re
from contextlib import ExitStack

import pytest

from ferrum.services.inference import exllama
from tests.anthropic_mock import AnthropicMock, events, in_turn
from tests.host_mock import HANG
from tests.services.inference import tiny_checkpoint
from tests.support import write_files
from tests.terminal import press_ctrl_c, terminal


@pytest.fixture
def model(cli, no_daemon, monkeypatch):
    monkeypatch.setattr(exllama, "installed", lambda: False)
    return lambda *arguments, **options: cli("model", *arguments, **options)


def test_a_folder_is_pulled_listed_and_removed(model, user, workspace):
    files = tiny_checkpoint.files()
    write_files(user / "tiny", files)
    relative, name = os.path.relpath(user / "tiny", workspace), str(user / "tiny")
    assert "nothing to download" in model("pull", "--dry-run", relative).stdout
    assert model("list").stdout.startswith("No model is ready")

    pulled = model("pull", "~/tiny")
    assert pulled.stdout == f"{name} is ready for llama.cpp.\n"
    assert pulled.stderr.count("\n") == 1
    (listed,) = json.loads(model("list", "--json").stdout)["models"]
    shown = model("list", FERRUM_ROUTE_CODE="stand-in,claude-x").stdout
    assert re.search(rf"(?m)^{re.escape(name)} +llama.cpp +[\d.]+ kB$", shown)
    assert "code        stand-in, then claude-x\n" in shown

    removed = json.loads(model("remove", "--json", relative).stdout)
    assert removed["freed_bytes"] == listed["disk_bytes"]
    assert {file.name: file.read_bytes() for file in (user / "tiny").iterdir()} == files
    assert "nothing is kept" in model("remove", relative, code=2).stderr

    model("pull", name)
    (user / "tiny").rename(user / "moved")
    assert json.loads(model("remove", "--json", name).stdout) == removed


@pytest.mark.parametrize(
    ("arguments", "piped", "message"),
    [
        (["pull", "./absent"], b"", "no model file or folder at /"),
        (["pull", "claude-x"], b"", "is hosted"),
        (["remove", " "], b"", "name the model"),
        (["chat"], b" \n", "nothing to ask"),
        (["chat"], b"\x89PNG\0\0\0\x01", "binary"),
        pytest.param(["chat"], b"a" * 2**22, "limit of 2 MiB", id="too long"),
    ],
)
def test_a_wrong_call_names_its_cause(model, arguments, piped, message):
    assert message in model(*arguments, input=piped, code=2, ANTHROPIC_API_KEY="k").stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_piped_text_comes_before_the_prompt(model, encoding):
    done = model("chat", "-m", "stand-in", "Sum", "up", input="é\r\nb\r\n".encode(encoding))
    assert done.stdout == "[stand-in] é\nb\n\nSum up\n"
    assert done.stderr == "[stand-in on stand-in: 4 tokens in, 5 out, $0.00]\n"


def test_escape_codes_are_shown_as_text_and_kept_in_json(model):
    chat = ["chat", "-m", "stand-in", "a\x1b]0;title\x07\x9b2J\tb"]
    assert model(*chat).stdout == "[stand-in] a\\x1b]0;title\\x07\\x9b2J\tb\n"
    assert json.loads(model(*chat, "--json").stdout)["text"] == f"[stand-in] {chat[-1]}"
    assert "unfinished" in model(*chat, "--max-tokens", 1).stderr


@pytest.mark.long
def test_a_conversation_is_kept_and_outlasts_ctrl_c(environ, workspace):
    stalled = [*events("Once upon a time")[:3], HANG]
    with (
        AnthropicMock(in_turn("Reply 1", stalled, "Reply 3", "Reply 4")) as host,
        ExitStack() as stack,
    ):
        environ = environ | {"ANTHROPIC_API_KEY": "k", "ANTHROPIC_BASE_URL": host.url}
        chat = ["model", "chat", "-m", "claude-sonnet-4-6", "-s", "Be brief."]
        process, converse = stack.enter_context(terminal(*chat, environ=environ, cwd=workspace))
        converse("", "> ")
        converse("first\n", r"Reply 1.*on anthropic.*> ")
        converse("second\n", "Once")
        press_ctrl_c(process)
        converse("", "Stopped.*> ")
        assert host.left.wait(30)
        converse("third\n", "Reply 3.*> ")
        converse("/new\n", "> ")
        converse("fourth\n", "Reply 4.*> ")
        converse("\x04", "\n")
        assert process.wait(30) == 0
    asked = [request.body for request in host.requests]
    said = [
        re.findall(r"first|second|third|fourth|Reply \d|Once", str(b["messages"])) for b in asked
    ]
    assert said[2:] == [["first", "Reply 1", "third"], ["fourth"]]
    assert "Be brief." in str(asked[3]["system"])
