"""Any shell command as an agent: it gets the task on standard input, and reports nothing."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.client import CallContext, InvalidArgumentError
from ferrum.engines.suites import is_test
from ferrum.services.agent.executors.outside.agent import (
    Doing,
    Event,
    Launch,
    Listener,
    Occasion,
    Said,
)
from ferrum.services.agent.executors.outside.door import ModelHost
from ferrum.services.agent.executors.outside.installation import installation, on_path
from ferrum.services.agent.executors.outside.transcript import Scrubber
from ferrum.services.agent.executors.protocol import ExecutorError
from ferrum.services.agent.task_list import is_task_list

_FOLDERS_OF_OTHERS = ("CLAUDE_CONFIG_DIR", "CODEX_HOME")
_SYSTEM_OWN = ("/dev", "/proc", "/run", "/sys")
_SHARED = ("/tmp", "/var/tmp", "/var", "/etc")
_PYTHON = re.compile(r"\s*(python[\d.]*)(?=\s)")
_NOT_STARTED = (126, 127)


class Command:
    host: ModelHost | None = None

    def __init__(self, line: str, context: CallContext) -> None:
        if not line.strip():
            raise InvalidArgumentError(
                "`agent_command` is blank; give a shell command", field="agent_command"
            )
        self._checkout = context.origin or context.roots[0]
        self._home = context.environment.get("HOME", "")
        offered = {**context.providers, **context.for_agents}
        self._variables = {k: v for k, v in offered.items() if k not in _FOLDERS_OF_OTHERS}
        keys = sorted(name for name in self._variables if name.endswith(("_KEY", "_TOKEN")))
        self.about = pb.Executor(
            name="command",
            program=Scrubber([offered, context.variables]).scrub(line),
            login=", ".join(keys),
            enforcement=pb.ENFORCEMENT_NONE,
        )
        self._readable: list[Path] = []
        self._own_files: list[Path] = []
        self._line = _with_callers_python(line, context)
        for word in dict.fromkeys(_words(self._line)):
            self._admit(word, context)

    def prepare(self, occasion: Occasion) -> tuple[Launch, Listener]:
        inputs = {
            str(place): self._checkout / place
            for place in self._own_files
            if not os.path.lexists(occasion.clone / place)
        }
        argv = ["sh", "-c", self._line]
        launch = Launch(
            argv=argv, environment=self._variables, readable=self._readable, inputs=inputs
        )
        return launch, _Plain()

    def _admit(self, word: str, context: CallContext) -> None:
        """Let the job have the program or the file that a word names."""
        if "/" not in word and (program := on_path(word, context)):
            self._readable += installation(program, context)
        spelt = re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/)", lambda _: self._home, word)
        path = Path(os.path.normpath(self._checkout / spelt))
        if not os.path.exists(path):
            return
        if path.is_relative_to(self._checkout):
            self._admit_own(path.relative_to(self._checkout), word, context)
        elif self._may_open(Path(os.path.realpath(path))):
            self._readable += [path, *installation(path, context)]
            if word.startswith("../"):
                self._respell(word, shlex.quote(str(path)))

    def _admit_own(self, place: Path, word: str, context: CallContext) -> None:
        file = self._checkout / place
        if not file.is_file() or is_test(str(place)) or is_task_list(str(place)):
            return
        self._readable += installation(file, context)
        in_toolchain = "node_modules" in place.parts or any(
            (self._checkout / folder / "pyvenv.cfg").exists() for folder in place.parents
        )
        if not in_toolchain and ".git" not in place.parts:
            self._own_files.append(place)
        # Not every sandbox shows the clone at the checkout's path.
        if word.startswith(("/", "~", "$")):
            self._respell(word, shlex.quote(f"./{place}"))

    def _may_open(self, real: Path) -> bool:
        whole = [self._checkout, *map(Path, _SHARED), Path(os.path.realpath(self._home or "/"))]
        return (
            (real.is_file() or real.is_dir())
            and not any(map(real.is_relative_to, _SYSTEM_OWN))
            and not any(folder.is_relative_to(real) for folder in whole)
        )

    def _respell(self, word: str, spelling: str) -> None:
        quoted = rf"""(?<![^\s=;|&(<])(["']?){re.escape(word)}\1(?![^\s;|&)<>])"""
        self._line = re.sub(quoted, lambda _: spelling, self._line)


class _Plain:
    def hear(self, line: str) -> Iterable[Event]:
        return [Said(line), Doing(line)] if line.strip() else [Said(line)]

    def look(self, *, ended: bool) -> Iterable[Event]:
        return []

    def conclude(self, exit_code: int, last_output: str) -> str:
        if exit_code in _NOT_STARTED:
            raise ExecutorError(
                f"the agent's command can't be started: {last_output or f'exit code {exit_code}'}; "
                "if it is installed, show it to jobs with `ferrum allow --read PATH`"
            )
        if not exit_code:
            return ""
        return f"the command exited with {exit_code}: {last_output}".rstrip(": ")


def _with_callers_python(line: str, context: CallContext) -> str:
    """A job's `python` is the project's, and the agent's packages are in the caller's."""
    if (first := _PYTHON.match(line)) and (python := on_path(first[1], context)):
        return shlex.quote(str(python)) + line[first.end() :]
    return line


def _words(line: str) -> Iterator[str]:
    words = shlex.shlex(line, posix=True, punctuation_chars=True)
    words.whitespace_split, words.commenters = True, ""
    try:
        for word in words:
            yield from filter(None, (word, word.partition("=")[2]))
    except ValueError:  # an open quote, which in a here-document is no fault
        return
