"""Claude Code, as `claude -p`."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.client import CallContext, InvalidArgumentError, PreconditionError
from ferrum.services.agent.executors.outside.agent import Launch, Listener, Occasion
from ferrum.services.agent.executors.outside.claude_stream import ClaudeListener
from ferrum.services.agent.executors.outside.door import ModelHost
from ferrum.services.agent.executors.outside.program import Program, lend
from ferrum.services.agent.executors.outside.reading import part, read_object

_LOGIN_FILE = ".credentials.json"
_CLOUDS = {cloud: f"CLAUDE_CODE_USE_{cloud.upper()}" for cloud in ("bedrock", "vertex", "foundry")}
# In the order in which it prefers them.
_LOGIN_VARIABLES = (
    *_CLOUDS.values(),
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_API_KEY",
    "CLAUDE_CODE_OAUTH_TOKEN",
)
_KEY, _ADDRESS = "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"
_ACCOUNT = ("primaryApiKey", "oauthAccount", "userID")
# These need files that the job can't see, or a sandbox within the sandbox.
_LEFT_OUT = ("hooks", "enabledPlugins", "extraKnownMarketplaces", "statusLine", "sandbox")


class Claude:
    def __init__(self, model: str, context: CallContext, provider: str = "") -> None:
        install = "npm install -g @anthropic-ai/claude-code"
        program = self._program = Program.find("claude", "Claude Code", install, context)
        self._variables = program.variables("ANTHROPIC_|CLAUDE_|DISABLE_")
        if provider:
            self._variables = _through(provider, self._variables)
        moved = self._variables.get("CLAUDE_CONFIG_DIR")
        self._folder = Path(moved or program.home / ".claude")
        settings = _read(self._folder / "settings.json")
        self._settings = {name: value for name, value in settings.items() if name not in _LEFT_OUT}
        state = _read(Path(moved or program.home, ".claude.json"))
        self._account = {name: state[name] for name in _ACCOUNT if name in state}
        self._model = model.removeprefix("anthropic/")
        variables = {**self._variables, **part(settings, "env")}
        login = self._login(variables)
        self.host: ModelHost | None = None
        # What its settings say would win over the door's address.
        if login == _KEY and not {_KEY, _ADDRESS} & part(settings, "env").keys():
            url = self._variables.get(_ADDRESS, "https://api.anthropic.com")
            host = ModelHost("anthropic", "anthropic", url, self._variables[_KEY])
            self.host = host.if_reachable(context)
        self.about = pb.Executor(
            name="claude",
            program=program.described(program.version()),
            model=str(self._model or variables.get("ANTHROPIC_MODEL") or settings.get("model", "")),
            login=login,
            enforcement=pb.ENFORCEMENT_RESERVED if self.host else pb.ENFORCEMENT_REPORTED,
        )

    def prepare(self, occasion: Occasion) -> tuple[Launch, Listener]:
        folder = occasion.folder
        (folder / "settings.json").write_text(json.dumps(self._settings))
        (folder / ".claude.json").write_text(json.dumps(self._account))
        lend(self._folder / "CLAUDE.md", folder)
        argv = [str(self._program.path), "--print", "--verbose", "--output-format=stream-json"]
        # Only the partial messages have a call's output tokens before the end.
        argv += ["--include-partial-messages", "--no-session-persistence"]
        argv += ["--dangerously-skip-permissions"]
        if self._model:
            argv.append(f"--model={self._model}")
        if occasion.dollars and not occasion.door:
            argv.append(f"--max-budget-usd={occasion.dollars:f}")
        # It refuses to skip its questions for root unless it is told of the sandbox.
        own = {"CLAUDE_CONFIG_DIR": str(folder), "IS_SANDBOX": "1", "DISABLE_AUTOUPDATER": "1"}
        if door := occasion.door:
            own = door.unproxied(self._variables) | own | {_KEY: door.key, _ADDRESS: door.url}
        launch = Launch(
            argv=argv,
            environment=self._variables | own,
            readable=self._program.parts,
            logins={self._folder / _LOGIN_FILE: folder / _LOGIN_FILE},
            settings=[self._settings, self._account],
        )
        return launch, ClaudeListener()

    def _login(self, variables: Mapping[str, object]) -> str:
        found = [name for name in _LOGIN_VARIABLES if variables.get(name)]
        if "apiKeyHelper" in self._settings:
            found.append("the apiKeyHelper of its settings")
        if _read(file := self._folder / _LOGIN_FILE).get("claudeAiOauth"):
            found.append(self._program.shown(file))
        if "primaryApiKey" in self._account:
            found.append("the Console key in its .claude.json")
        if not found:
            raise PreconditionError(
                "Claude Code has no login that a job can use; run `claude auth login`, or set "
                "ANTHROPIC_API_KEY. If the login is in macOS's keychain, run `claude setup-token` "
                "and set CLAUDE_CODE_OAUTH_TOKEN"
            )
        return found[0]


def _through(provider: str, variables: Mapping[str, str]) -> dict[str, str]:
    if (name := provider.lower()) not in (known := ("anthropic", *_CLOUDS)):
        message = f"Claude Code has no provider {provider!r}; use one of {', '.join(known)}"
        raise InvalidArgumentError(message, field="provider")
    others = {key: value for key, value in variables.items() if key not in _CLOUDS.values()}
    return others | {switch: "1" for cloud, switch in _CLOUDS.items() if cloud == name}


def _read(file: Path) -> dict[str, Any]:
    return read_object(Path(os.path.realpath(file)))
