"""What Claude Code, Codex and mini-swe-agent have in common as programs of the user's."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ferrum.client import CallContext, PreconditionError
from ferrum.client.context import NETWORK_SETTING
from ferrum.core.workspace import find_program, trusted_path
from ferrum.services.agent.executors.outside.installation import installation, on_path
from ferrum.services.agent.executors.protocol import ExecutorError

_VERSION = re.compile(r"\d+\.\d+[\w.+-]*")
_VERSION_SECONDS = 30


@dataclass(frozen=True)
class Program:
    title: str
    path: Path
    parts: list[Path]
    context: CallContext

    @classmethod
    def find(cls, name: str, title: str, install: str, context: CallContext) -> Self:
        if not (path := on_path(name, context)):
            raise PreconditionError(
                f"{title} isn't installed: there is no `{name}` on your PATH; run `{install}`",
                field="agent",
            )
        return cls(title, path, installation(path, context), context)

    @property
    def home(self) -> Path:
        return Path(self.context.environment.get("HOME", "/"))

    def variables(self, own: str) -> dict[str, str]:
        """The caller's settings for the network, and those whose names begin as `own` says."""
        return {
            name: value
            for name, value in self.context.for_agents.items()
            if re.match(f"{own}|DO_NOT_TRACK", name) or NETWORK_SETTING.fullmatch(name)
        }

    def version(self) -> str:
        """Empty for a program in the workspace, which mustn't run outside the sandbox."""
        if find_program(self.path.name, self.context) != str(self.path):
            return ""
        try:
            done = subprocess.run(
                [self.path, "--version"],
                env={"PATH": trusted_path(self.context), "HOME": str(self.home)},
                cwd="/",
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_VERSION_SECONDS,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise PreconditionError(f"{self.path} doesn't start: {error}") from error
        if done.returncode:
            raise PreconditionError(f"{self.path} doesn't start: {done.stderr.strip()[-300:]}")
        return found[0] if (found := _VERSION.search(done.stdout)) else ""

    def described(self, version: str) -> str:
        return " ".join(filter(None, [self.title, version, f"({self.shown(self.path)})"]))

    def shown(self, path: Path) -> str:
        return f"~/{path.relative_to(self.home)}" if self.home in path.parents else str(path)


def lend(file: Path, folder: Path) -> None:
    if os.path.isfile(file):
        shutil.copyfile(file, folder / file.name)


def failure(agent: str, message: str, *, answered: bool) -> str:
    """The remark on an agent that failed. One that never got an answer would fail at any task."""
    message = " ".join(message.split())[:400]
    if not answered:
        raise ExecutorError(f"{agent} failed before its model answered: {message}")
    return f"{agent} failed: {message}"
