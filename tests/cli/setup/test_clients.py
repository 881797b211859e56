import pytest

from ferrum.cli.setup.clients import CLIENTS, Folders
from tests.support import write_files

DESKTOP = "Claude/claude_desktop_config.json"
MSIX = "AppData/Local/Packages/Claude_pzs8sxrjxfjjc"


@pytest.mark.parametrize(
    ("client", "platform", "variable", "expected"),
    [
        ("claude-desktop", "darwin", "", f"Library/Application Support/{DESKTOP}"),
        ("claude-desktop", "win32", "", f"AppData/Roaming/{DESKTOP}"),
        ("claude-desktop", "win32", "APPDATA", f"moved/{DESKTOP}"),
        ("claude-desktop", "linux", "XDG_CONFIG_HOME", f"moved/{DESKTOP}"),
        ("vscode", "darwin", "XDG_CONFIG_HOME", "Library/Application Support/Code/User/mcp.json"),
        ("vscode", "win32", "", "AppData/Roaming/Code/User/mcp.json"),
        ("cursor", "win32", "", ".cursor/mcp.json"),
        ("claude-code", "linux", "CLAUDE_CONFIG_DIR", "moved/.claude.json"),
        ("codex", "linux", "CODEX_HOME", "moved/config.toml"),
        ("gemini", "linux", "GEMINI_CLI_HOME", "moved/.gemini/settings.json"),
    ],
)
def test_a_clients_file_follows_the_platform(tmp_path, client, platform, variable, expected):
    environ = {"HOME": str(tmp_path), "USERPROFILE": str(tmp_path), variable: f"{tmp_path}/moved"}
    assert CLIENTS[client].user_file(Folders(environ, platform)) == tmp_path / expected


def test_the_msix_copy_is_used_unless_it_would_hide_the_real_file(tmp_path):
    def chosen():
        folders = Folders({"USERPROFILE": str(tmp_path)}, "win32")
        return CLIENTS["claude-desktop"].user_file(folders).relative_to(tmp_path).as_posix()

    private, real = f"{MSIX}/LocalCache/Roaming/{DESKTOP}", f"AppData/Roaming/{DESKTOP}"
    (tmp_path / MSIX).mkdir(parents=True)
    assert chosen() == private
    write_files(tmp_path, {real: "{}"})
    assert chosen() == real
    write_files(tmp_path, {private: "{}"})
    assert chosen() == private
