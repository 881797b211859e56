"""mini-swe-agent, as `mini` with its agent that asks no questions."""

import io
import os
import re
import sys
from pathlib import Path

from dotenv import dotenv_values

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.client import CallContext, PreconditionError
from ferrum.core.charsets import decode_mixed
from ferrum.services.agent.executors.outside.agent import Launch, Listener, Occasion
from ferrum.services.agent.executors.outside.door import ModelHost
from ferrum.services.agent.executors.outside.mini_trajectory import MiniListener
from ferrum.services.agent.executors.outside.program import Program, lend
from ferrum.services.agent.executors.outside.reading import read_from

_NAMED_FILES = ("MSWEA_MINI_CONFIG_PATH", "MSWEA_CONFIG_DIR", "LITELLM_MODEL_REGISTRY_PATH")
_DEFAULTS = {
    "MSWEA_CONFIGURED": "true",
    "MSWEA_SILENT_STARTUP": "1",
    # The ledger prices the calls, and knows when it can't.
    "MSWEA_COST_TRACKING": "ignore_errors",
    # Its own kind of traceback takes seconds, and wraps lines, which could cut a key in two.
    "_TYPER_STANDARD_TRACEBACK": "1",
    # By default it retries for five minutes before its trajectory says why.
    "MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT": "5",
}
_FAMILIES = {"claude": "anthropic", "gemini": "gemini", "deepseek": "deepseek"}
_PREFIXES = {"together_ai": "TOGETHERAI", "ollama_chat": "OLLAMA"}
_ON_THIS_MACHINE = ("ollama", "ollama_chat", "lm_studio", "hosted_vllm")


class Mini:
    host: ModelHost | None = None

    def __init__(self, model: str, context: CallContext) -> None:
        install = "uv tool install mini-swe-agent"
        program = self._program = Program.find("mini", "mini-swe-agent", install, context)
        self._file = _folder(program) / ".env"
        text = decode_mixed(read_from(Path(os.path.realpath(self._file))))
        saved = dotenv_values(stream=io.StringIO(text), interpolate=False)
        self._saved = {name: value for name, value in saved.items() if value}
        given = {**self._saved, **context.for_agents}
        self._model = model or given.get("MSWEA_MODEL_NAME", "")
        if not self._model:
            raise PreconditionError(
                "mini-swe-agent has no model; give --model, or run `mini-extra config setup`",
                field="model",
            )
        self._provider = _provider(self._model)
        prefix = _PREFIXES.get(self._provider, self._provider.upper())
        self._variables = program.variables(f"MSWEA_|LITELLM_|{re.escape(prefix)}_")
        self._named = [Path(given[name]) for name in _NAMED_FILES if name in given]
        self.about = pb.Executor(
            name="mini",
            program=program.described(_version(program)),
            model=self._model,
            login=self._login(f"{prefix}_API_KEY"),
            enforcement=pb.ENFORCEMENT_REPORTED,
        )

    def prepare(self, occasion: Occasion) -> tuple[Launch, Listener]:
        lend(self._file, occasion.folder)
        trajectory = occasion.folder / "trajectory.json"
        argv = [str(self._program.path), "--agent-class=default", f"--model={self._model}"]
        argv += [f"--output={trajectory}", "--task=" + occasion.prompt.replace("\0", "")]
        argv += [f"--cost-limit={occasion.dollars:f}"] if occasion.dollars else []
        defaults = {name: value for name, value in _DEFAULTS.items() if name not in self._saved}
        own = {"MSWEA_GLOBAL_CONFIG_DIR": str(occasion.folder)}
        launch = Launch(
            argv=argv,
            environment=defaults | self._variables | own,
            readable=[*self._program.parts, *filter(Path.is_absolute, self._named)],
            settings=self._saved,
        )
        provider = "local" if self._provider in _ON_THIS_MACHINE else self._provider
        model = self._model.removeprefix(f"{self._provider}/")
        return launch, MiniListener(trajectory, provider, model, occasion.dollars)

    def _login(self, variable: str) -> str:
        if variable in self._variables:
            return variable
        if self._saved.get(variable):
            return f"{variable} in {self._program.shown(self._file)}"
        return "" if self._provider in _ON_THIS_MACHINE else f"none found: {variable} isn't set"


def _folder(program: Program) -> Path:
    if moved := program.context.for_agents.get("MSWEA_GLOBAL_CONFIG_DIR"):
        return Path(moved)
    usual = "Library/Application Support" if sys.platform == "darwin" else ".config"
    settings = program.context.environment.get("XDG_CONFIG_HOME") or program.home / usual
    return Path(settings, "mini-swe-agent")


def _provider(model: str) -> str:
    """As LiteLLM reads a model's name."""
    provider, slash, _ = model.partition("/")
    return provider if slash else _FAMILIES.get(model.partition("-")[0], "openai")


def _version(program: Program) -> str:
    """It has no option to say so."""
    pattern = "python*/site-packages/mini_swe_agent-*.dist-info"
    found = (one for folder in program.parts for one in folder.glob(pattern))
    return next((one.stem.partition("-")[2] for one in found), "")
