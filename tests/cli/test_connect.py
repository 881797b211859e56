import json
import tomllib

import pytest

from ferrum.cli.setup import jsonc
from tests.support import FERRUM, write_files

FILES = {
    "claude-desktop": (".config/Claude/claude_desktop_config.json", "mcpServers"),
    "claude-code": (".claude.json", "mcpServers"),
    "cursor": (".cursor/mcp.json", "mcpServers"),
    "vscode": (".config/Code/User/mcp.json", "servers"),
    "codex": (".codex/config.toml", "mcp_servers"),
    "gemini": (".gemini/settings.json", "mcpServers"),
}
SAMPLES = {
    "vscode": """\
// Café servers
{
\t"servers": {
\t\t"docs": {"url": "https://example.org//mcp"}, // keep this
\t\t/* "old": {} */
\t},
\t"inputs": [1.50, 12345678901234567890]
}
""",
    "codex": """\
# Café settings
model   = 'o3'  # keep this

[mcp_servers.docs]
command = "docs"

# My project
[projects."/a b"]
trust_level = "trusted"
""",
}


def read(file):
    text = file.read_text()
    return tomllib.loads(text) if file.suffix == ".toml" else jsonc.loads(text)


def entry(user, client, name="ferrum"):
    file, table = FILES[client]
    return read(user / file)[table][name]


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("client", FILES)
def test_connect_writes_an_entry_once_and_disconnect_leaves_nothing(
    cli, user, workspace, home, client
):
    before = snapshot(user)
    arguments = ("connect", client, "Coding", "runner", "--root", ".")
    variables = {"PATH": "/opt/bin:.:/usr/bin::/opt/bin", "FERRUM_HOME": "../data"}
    cli(*arguments, **variables)
    written = entry(user, client)
    assert written["command"] == FERRUM
    assert written["args"] == ["mcp", "coding", "runner", "--root", str(workspace)]
    assert written["env"] == {
        "PATH": "/opt/bin:/usr/bin",
        "FERRUM_EMBEDDING_MODEL": "none",
        "FERRUM_HOME": str(home),
        "XDG_CONFIG_HOME": str(user / ".config"),
    }
    assert (user / FILES[client][0]).stat().st_mode & 0o777 == 0o600

    connected = snapshot(user)
    assert json.loads(cli(*arguments, "--json", **variables).stdout)["changes"] == []
    assert snapshot(user) == connected
    assert json.loads(cli("disconnect", client, "--json").stdout)["removed"] == ["ferrum"]
    assert "no entry" in cli("disconnect", client).stdout
    assert snapshot(user) == before


@pytest.mark.parametrize("client", SAMPLES)
@pytest.mark.parametrize(
    ("encoding", "end"),
    [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\n")],
)
def test_the_users_text_stays_to_the_byte(cli, user, client, encoding, end):
    file, original = user / FILES[client][0], SAMPLES[client].replace("\n", end)
    write_files(user, {file: original.encode(encoding)})
    (change,) = json.loads(cli("connect", client, "--json").stdout)["changes"]
    with open(change["backup"], "rb") as backup:
        assert backup.read() == original.encode(encoding)
    text = file.read_bytes().decode(encoding)
    lines = iter(text.split(end))
    assert all(line in lines for line in original.split(end))
    assert (FERRUM in text, "\n" in text.replace(end, "")) == (True, False)
    cli("disconnect", client)
    assert file.read_bytes() == original.encode(encoding)


@pytest.mark.parametrize(
    "original",
    [
        "{}",
        '{"a":1}',
        '{"mcpServers":{"b":{"command":"b"}}}',
        '{\n    "a": 1\n}',
        '{\n  "mcpServers": {},\n  "a": NaN\n}\n',
        '{\n  "a": 1 // last\n}\n',
        '{\r\n  "a": 1,\n  "b": 2\r\n}\n',
    ],
)
def test_disconnect_undoes_connect_in_each_layout(cli, user, original):
    write_files(user, {".cursor/mcp.json": original})
    cli("connect", "cursor")
    assert entry(user, "cursor")["args"] == ["mcp"]
    cli("disconnect", "cursor")
    assert (user / ".cursor/mcp.json").read_bytes() == original.encode()


@pytest.mark.parametrize("original", ["", "\n", "// nothing yet", '{"mcpServers": null}'])
def test_a_file_with_nothing_in_it_is_taken(cli, user, original):
    write_files(user, {".cursor/mcp.json": original})
    cli("connect", "cursor")
    assert entry(user, "cursor")["args"] == ["mcp"]


def test_a_link_and_its_targets_mode_stay(cli, user):
    write_files(user, {"dotfiles/claude.json": "{}"})
    (user / "dotfiles/claude.json").chmod(0o640)
    (user / ".claude.json").symlink_to("dotfiles/claude.json")
    cli("connect", "claude-code")
    assert (user / ".claude.json").is_symlink()
    (target,) = (user / "dotfiles").iterdir()
    assert (list(read(target)["mcpServers"]), target.stat().st_mode & 0o777) == (["ferrum"], 0o640)


def test_connecting_again_keeps_what_the_user_added(cli, user):
    old = (
        '[mcp_servers.ferrum]\ncommand = "/old/ferrum"  # mine\nargs = ["mcp", "memory"]\n'
        'startup_timeout_sec = 99\nenv = { MINE = "1" }\n\n'
        '[mcp_servers.ferrum.tools.grep]\napproval_mode = "approve"\n'
    )
    write_files(user, {".codex/config.toml": old})
    cli("connect", "codex", "coding")
    new = entry(user, "codex")
    assert (new["command"], new["args"]) == (FERRUM, ["mcp", "coding"])
    assert (new["startup_timeout_sec"], new["env"]["MINE"]) == (99, "1")
    assert new["tools"] == {"grep": {"approval_mode": "approve"}}
    assert "# mine" in (user / ".codex/config.toml").read_text()


def test_a_dry_run_shows_the_diff_without_secrets_and_writes_nothing(cli, user, tmp_path):
    env = {"GITHUB_TOKEN": "hush", "U": "pg://u:hush@h", "GITHUB_PAT": "hush"}
    args = ["--header", "Authorization: Bearer hush", "--api-key", "hush", "https://h?k=hush"]
    other = json.dumps({"mcpServers": {"a": {"env": env, "args": args}}})
    write_files(user, {".cursor/mcp.json": other})
    before = snapshot(tmp_path)
    shown = cli("connect", "cursor", "--dry-run", "--env", "HF_TOKEN=hush").stdout
    assert f'"command": "{FERRUM}"' in shown.partition('\n+{"mcpServers"')[2]
    assert ("hush" in shown, snapshot(tmp_path)) == (False, before)


def test_a_port_is_no_password_and_a_token_is_asked_for_only_where_it_is_used(cli, user):
    endpoint = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://localhost:4318"}
    said = cli("connect", "claude-desktop", FERRUM_TOKEN="t", **endpoint).stdout
    assert endpoint.items() <= entry(user, "claude-desktop")["env"].items()
    assert "FERRUM_TOKEN" not in said
    placed = {"FERRUM_RUNNER_ADDRESS": "grpcs://localhost:1", "FERRUM_TOKEN": "t"}
    assert "FERRUM_TOKEN is a secret" in cli("connect", "claude-desktop", **placed).stdout


@pytest.mark.parametrize(
    ("client", "reference"),
    [
        ("claude-desktop", "ANTHROPIC_API_KEY is a secret, so it wasn't written"),
        ("claude-code", '"${ANTHROPIC_API_KEY:-}"'),
        ("vscode", '"${env:ANTHROPIC_API_KEY}"'),
        ("gemini", '"${ANTHROPIC_API_KEY}"'),
        ("codex", 'env_vars = ["ANTHROPIC_API_KEY", "FERRUM_DATABASE_URL"]'),
    ],
)
def test_a_secret_is_written_only_on_request(cli, user, client, reference):
    secrets = {"ANTHROPIC_API_KEY": "hush", "FERRUM_DATABASE_URL": "postgresql://u:hush@h/d"}
    said = cli("connect", client, **secrets).stdout
    assert reference in said + (user / FILES[client][0]).read_text()
    assert not any(b"hush" in data for data in [said.encode(), *snapshot(user).values()])
    cli("connect", client, "--env", "ANTHROPIC_API_KEY", **secrets)
    cli("connect", client, **secrets)
    assert entry(user, client)["env"]["ANTHROPIC_API_KEY"] == "hush"


def test_every_hosted_model_keeps_its_address_and_key_and_no_chains_key_is_written(cli, user):
    addresses = {"OPENAI_BASE_URL": "http://127.0.0.1:1/v1", "OLLAMA_HOST": "127.0.0.1:2"}
    secrets = {"DEEPSEEK_API_KEY": "hush", "FERRUM_CHAIN_URLS": "base=http://127.0.0.1:3/hush"}
    cli("connect", "codex", **addresses, **secrets)
    written = entry(user, "codex")
    assert addresses.items() <= written["env"].items()
    assert (written["env_vars"], "hush" in str(written)) == (list(secrets), False)


def test_an_env_file_is_named_and_not_copied(cli, user, workspace):
    write_files(workspace, {".env": "ANTHROPIC_API_KEY=hush\nFERRUM_MODEL=claude-x\n"})
    cli("connect", "gemini", ANTHROPIC_API_KEY="other")
    cli("connect", "gemini", "--env-file", ".env")
    assert entry(user, "gemini")["args"] == ["mcp", "--env-file", str(workspace / ".env")]
    assert not {"ANTHROPIC_API_KEY", "FERRUM_MODEL"} & entry(user, "gemini")["env"].keys()


def test_a_remote_entry_stands_beside_the_local_one_and_its_token_stays_with_it(cli, user):
    remote = ("connect", "claude-desktop", "--name", "work", "--connect")
    cli("connect", "claude-desktop")
    cli(*remote, "127.0.0.1:1", "--env", "FERRUM_TOKEN=hush")
    assert entry(user, "claude-desktop", "work")["args"] == ["mcp", "--connect", "127.0.0.1:1"]
    cli(*remote, "127.0.0.1:1")
    assert entry(user, "claude-desktop", "work")["env"]["FERRUM_TOKEN"] == "hush"
    assert "FERRUM_TOKEN is a secret" in cli(*remote, "127.0.0.1:2").stdout
    assert "FERRUM_TOKEN" not in entry(user, "claude-desktop", "work")["env"]
    cli("disconnect", "claude-desktop", "--name", "work")
    assert list(read(user / FILES["claude-desktop"][0])["mcpServers"]) == ["ferrum"]


def test_a_projects_entry_has_the_project_as_its_root_and_its_backup_elsewhere(
    cli, workspace, home
):
    write_files(workspace, {".mcp.json": "{}"})
    cli("connect", "claude-code", "--project")
    (file,) = workspace.iterdir()
    assert read(file)["mcpServers"]["ferrum"]["args"] == ["mcp", "--root", str(workspace)]
    assert list(snapshot(home / "backups").values()) == [b"{}"]
    assert f"also in {file}" in cli("disconnect", "claude-code").stdout


def test_a_projects_file_may_not_lead_out_of_it(cli, user, workspace):
    (workspace / ".cursor").symlink_to(user)
    assert "leads out" in cli("connect", "cursor", "--project", code=2).stderr
    assert not (user / "mcp.json").exists()


def test_what_the_client_may_not_read_is_pointed_out(cli, user):
    write_files(user, {".gemini/settings.json": '{"a": 1, /* fine */}'})
    assert "has trailing commas, which Gemini CLI" in cli("connect", "gemini").stdout


@pytest.mark.parametrize("command", ["connect", "disconnect"])
@pytest.mark.parametrize(
    ("client", "content", "message"),
    [
        ("cursor", '{\n  // one\n  "a": 1\n  "b": 2\n}', "line 4"),
        ("cursor", "[]", "must hold a JSON object"),
        ("cursor", '{"mcpServers": []}', "must list servers by name"),
        ("cursor", "[" * 200_000, "nested too deeply"),
        ("cursor", b"\x89PNG\0\0\xff", "binary"),
        ("codex", 'a = 1\nb = "open\n', "line 2"),
        ("codex", "a = 1\nb = [", "line 2"),
        ("codex", "a = " + "[" * 5000, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_file_is_refused_untouched(cli, user, command, client, content, message):
    write_files(user, {FILES[client][0]: content})
    before = snapshot(user)
    error = cli(command, client, code=2).stderr
    assert (FILES[client][0] in error, message in error) == (True, True), error
    assert snapshot(user) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["emacs"], "'claude-desktop'"),
        (["cursor", "cooking"], "there is no server 'cooking'"),
        (["cursor", "--root", "absent"], "absent does not exist"),
        (["cursor", "--root", ""], "can't be empty"),
        (["cursor", "--name", "my_ferrum"], "won't do as a name"),
        (["cursor", "--name", "docs"], "is another server"),
        (["cursor", "--env", "UNSET"], "UNSET isn't set"),
        (["cursor", "--connect", "127.0.0.1:1", "--root", "."], "absolute path on the remote"),
        (["cursor", "coding", "--connect", "http://127.0.0.1:1"], "takes no SERVER"),
        (["cursor", "--connect", "http://me:hush@127.0.0.1:1"], "no login"),
        (["cursor", "--connect", "nonsense"], "nonsense"),
        (["cursor", "--root", "not\udcffutf8"], "can't hold"),
        (["gemini", "--root", "$HOME"], "for a variable"),
        (["claude-desktop", "--project"], "no settings for a project"),
        (["claude-code"], "read-only"),
    ],
    ids=ascii,
)
def test_a_wrong_call_changes_nothing(cli, user, workspace, arguments, message):
    write_files(user, {".cursor/mcp.json": '{"mcpServers": {"docs": {}}}', ".claude.json": "{}"})
    (user / ".claude.json").chmod(0o444)
    for name in ("$HOME", "not\udcffutf8"):
        (workspace / name).mkdir()
    before = snapshot(user)
    assert message in cli("connect", *arguments, code=2).stderr
    assert snapshot(user) == before
