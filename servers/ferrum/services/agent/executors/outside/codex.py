"""Codex, as `codex exec`."""

import os
import re
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.client import CallContext, NotFoundError, PreconditionError
from ferrum.services.agent.executors.outside.agent import Launch, Listener, Occasion
from ferrum.services.agent.executors.outside.codex_stream import CodexListener
from ferrum.services.agent.executors.outside.door import ModelHost
from ferrum.services.agent.executors.outside.program import Program, lend
from ferrum.services.agent.executors.outside.reading import part

_LOGIN_FILE = "auth.json"
# These need files that the job can't see.
_LEFT_OUT = ("mcp_servers", "notify", "hooks", "plugins", "projects", "sqlite_home", "log_dir")
_NAMED_FILES = ("model_instructions_file", "model_catalog_json")
_OVERRIDES = {
    "cli_auth_credentials_store": "file",
    "check_for_update_on_startup": False,
    # A login shell would put the system's PATH in place of the project's.
    "allow_login_shell": False,
}
# Each start would download them anew.
_FEATURES_OFF = {"plugins": False, "apps": False}
_ON_THIS_MACHINE = ("ollama", "lmstudio", "oss")
_WITH_OWN_PRICES = ("azure", "deepseek", "groq", "mistral", "openrouter")


class Codex:
    def __init__(
        self, model: str, context: CallContext, profile: str = "", provider: str = ""
    ) -> None:
        install = "npm install -g @openai/codex"
        program = self._program = Program.find("codex", "Codex", install, context)
        self._variables = program.variables("CODEX_|OPENAI_")
        self._folder = Path(self._variables.get("CODEX_HOME") or program.home / ".codex")
        settings = self._settings = _settings(self._folder, profile)
        if provider:
            settings["model_provider"] = provider
        if model:
            settings["model"] = model.removeprefix("openai/")
        if address := self._variables.get("OPENAI_BASE_URL"):
            settings.setdefault("openai_base_url", address)
        self._provider = str(settings.get("model_provider", "openai"))
        login = self._login(context)
        self._key = "CODEX_API_KEY" if login == "OPENAI_API_KEY" else login
        self.host = self._host(context)
        self.about = pb.Executor(
            name="codex",
            program=program.described(program.version()),
            model=str(settings.get("model", "")),
            login=login,
            enforcement=pb.ENFORCEMENT_RESERVED if self.host else pb.ENFORCEMENT_REPORTED,
        )

    def prepare(self, occasion: Occasion) -> tuple[Launch, Listener]:
        folder, settings, variables = occasion.folder, self._settings, self._variables
        if door := occasion.door:
            own = {"model_providers": {self._provider: {"base_url": door.url}}}
            settings = _layered(
                settings, {"openai_base_url": door.url} if self._provider == "openai" else own
            )
            keyless = {
                k: v for k, v in variables.items() if k not in ("OPENAI_API_KEY", "OPENAI_BASE_URL")
            }
            variables = door.unproxied(keyless) | {self._key: door.key}
        named = {key: self._place(settings[key]) for key in _NAMED_FILES if key in settings}
        text = tomlkit.dumps(settings | {key: str(file) for key, file in named.items()})
        (folder / "config.toml").write_text(text, encoding="utf-8")
        lend(self._folder / "AGENTS.md", folder)
        argv = [str(self._program.path), "exec", "--json", "--skip-git-repo-check"]
        launch = Launch(
            argv=[*argv, "--dangerously-bypass-approvals-and-sandbox", "-"],
            environment=variables | {"CODEX_HOME": str(folder)},
            readable=[*self._program.parts, *named.values()],
            logins={self._folder / _LOGIN_FILE: folder / _LOGIN_FILE},
            settings=settings,
        )
        return launch, CodexListener(folder, self._priced_as, self.about.model)

    @property
    def _priced_as(self) -> str:
        if self._provider in _ON_THIS_MACHINE:
            return "local"
        return self._provider if self._provider in _WITH_OWN_PRICES else "openai"

    def _host(self, context: CallContext) -> ModelHost | None:
        url = part(self._settings, "model_providers", self._provider).get("base_url")
        if self._provider == "openai":
            url = self._settings.get("openai_base_url", "https://api.openai.com/v1")
        if not (url and self._key.endswith("_KEY") and self._key in self._variables):
            return None
        host = ModelHost("openai", self._priced_as, str(url), self._variables[self._key])
        return host.if_reachable(context)

    def _place(self, named: object) -> Path:
        text = str(named)
        return self._program.home / text[2:] if text.startswith("~/") else self._folder / text

    def _login(self, context: CallContext) -> str:
        """Also gives the job the variable that the login is in."""
        provider = part(self._settings, "model_providers", self._provider)
        if name := str(provider.get("env_key", "")):
            if not (key := context.for_agents.get(name) or context.variables.get(name)):
                raise PreconditionError(
                    f"Codex's provider {self._provider} needs {name}; set it, and if it is set, "
                    f"run `ferrum allow --env {name}`"
                )
            self._variables[name] = key
            return name
        if self._provider != "openai" and not provider.get("requires_openai_auth"):
            return f"the provider {self._provider} of its config.toml"
        for name in ("CODEX_API_KEY", "CODEX_ACCESS_TOKEN"):
            if name in self._variables:
                return name
        if os.path.isfile(file := self._folder / _LOGIN_FILE):
            return self._program.shown(file)
        if key := self._variables.get("OPENAI_API_KEY"):
            self._variables["CODEX_API_KEY"] = key
            return "OPENAI_API_KEY"
        raise PreconditionError(
            "Codex has no login that a job can use; run `codex login`, or set CODEX_API_KEY. If "
            'the login is in a keyring, first set cli_auth_credentials_store = "file" for Codex'
        )


def _settings(folder: Path, profile: str) -> dict[str, Any]:
    saved = _read(folder / "config.toml")
    if profile:
        file = folder / f"{profile}.config.toml"
        if not (re.fullmatch(r"[\w.-]+", profile) and file.is_file()):
            raise NotFoundError(
                f"Codex has no profile {profile!r}; write {file}, or name another", field="profile"
            )
        saved = _layered(saved, _read(file))
    kept = {name: value for name, value in saved.items() if name not in _LEFT_OUT}
    return kept | _OVERRIDES | {"features": part(saved, "features") | _FEATURES_OFF}


def _layered(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    tables = (name for name in above if isinstance(above[name], dict))
    return below | above | {name: _layered(part(below, name), above[name]) for name in tables}


def _read(file: Path) -> dict[str, Any]:
    try:
        return tomlkit.parse(file.read_text("utf-8-sig") if file.exists() else "").unwrap()
    except (OSError, ValueError, TOMLKitError) as error:
        raise PreconditionError(f"Codex's {file} can't be read: {error}") from error
