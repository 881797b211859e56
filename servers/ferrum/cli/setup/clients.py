"""The MCP clients: where each keeps its servers, and how it treats what is written there."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ferrum.cli.setup.jsonc import COMMENTS, TRAILING_COMMAS


@dataclass(frozen=True)
class Folders:
    """The folders of one user on one platform."""

    environ: Mapping[str, str]
    platform: str = sys.platform

    @property
    def home(self) -> Path:
        return self.named("USERPROFILE" if self.platform == "win32" else "HOME", Path.home())

    @property
    def applications(self) -> Path:
        """Where Electron programs keep their settings."""
        if self.platform == "win32":
            return self.named("APPDATA", self.home / "AppData/Roaming")
        if self.platform == "darwin":
            return self.home / "Library/Application Support"
        return self.xdg_config

    @property
    def xdg_config(self) -> Path:
        return self.named("XDG_CONFIG_HOME", self.home / ".config")

    def named(self, variable: str, default: Path) -> Path:
        value = self.environ.get(variable)
        return Path(os.path.abspath(value)) if value else default


@dataclass(frozen=True, kw_only=True)
class Client:
    name: str
    title: str
    user_files: Callable[[Folders], list[Path]]
    """It reads the first that exists. Where none does, the first is made."""
    project_file: str = ""
    table: str = "mcpServers"
    is_toml: bool = False
    json_extras: frozenset[str] = frozenset()
    defaults: Mapping[str, object] = field(default_factory=dict)
    """More keys for a new entry."""
    in_terminal: bool = False
    """It starts its servers in the folder that the user works in."""
    expands: re.Pattern[str] | None = None
    """Text that it takes for a variable. No client has a way to escape that."""
    reference: str = ""
    """How a value names one of the client's own variables."""
    forward_key: str = ""
    """The key that lists such variables, for a client that has no references."""
    next_step: str

    def user_file(self, folders: Folders) -> Path:
        files = self.user_files(folders)
        return next(filter(os.path.exists, files), files[0])


def _claude_desktop(folders: Folders) -> list[Path]:
    roaming = [folders.applications]
    if folders.platform == "win32":
        # The MSIX package has a private copy of AppData, which hides the real file.
        packages = folders.named("LOCALAPPDATA", folders.home / "AppData/Local") / "Packages"
        roaming[:0] = [
            folder / "LocalCache/Roaming" for folder in sorted(packages.glob("Claude_*"))
        ]
    return [folder / "Claude/claude_desktop_config.json" for folder in roaming]


_BRACES = re.compile(r"\$\{.*\}")
_JSONC = frozenset({COMMENTS, TRAILING_COMMAS})

CLIENTS = {
    client.name: client
    for client in (
        Client(
            name="claude-desktop",
            title="Claude Desktop",
            user_files=_claude_desktop,
            next_step="Quit Claude Desktop and open it again.",
        ),
        Client(
            name="claude-code",
            title="Claude Code",
            user_files=lambda at: [at.named("CLAUDE_CONFIG_DIR", at.home) / ".claude.json"],
            project_file=".mcp.json",
            defaults={"type": "stdio"},
            in_terminal=True,
            expands=_BRACES,
            reference="${%s:-}",
            next_step="Start Claude Code again; /mcp lists its servers.",
        ),
        Client(
            name="cursor",
            title="Cursor",
            user_files=lambda at: [at.home / ".cursor/mcp.json"],
            project_file=".cursor/mcp.json",
            json_extras=_JSONC,
            defaults={"type": "stdio"},
            expands=_BRACES,
            reference="${env:%s}",
            next_step="Restart Cursor.",
        ),
        Client(
            name="vscode",
            title="VS Code",
            user_files=lambda at: [at.applications / "Code/User/mcp.json"],
            project_file=".vscode/mcp.json",
            table="servers",
            json_extras=_JSONC,
            defaults={"type": "stdio"},
            expands=_BRACES,
            reference="${env:%s}",
            next_step='In VS Code, run "MCP: List Servers" and start it.',
        ),
        Client(
            name="codex",
            title="Codex",
            user_files=lambda at: [at.named("CODEX_HOME", at.home / ".codex") / "config.toml"],
            project_file=".codex/config.toml",
            table="mcp_servers",
            is_toml=True,
            # It begins without the tools of an optional server that takes over a second to start.
            defaults={"required": True, "startup_timeout_sec": 30},
            in_terminal=True,
            forward_key="env_vars",
            next_step="Start Codex again; /mcp lists its servers.",
        ),
        Client(
            name="gemini",
            title="Gemini CLI",
            user_files=lambda at: [at.named("GEMINI_CLI_HOME", at.home) / ".gemini/settings.json"],
            project_file=".gemini/settings.json",
            json_extras=frozenset({COMMENTS}),
            in_terminal=True,
            expands=re.compile(r"\$[A-Za-z0-9_{]"),
            reference="${%s}",
            next_step="Start Gemini CLI again, in a folder that it trusts; /mcp lists its servers.",
        ),
    )
}
