"""The manual's worked examples: blocks of `console`, with commands and what they print."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tests.postgres import free_port
from tests.support import FERRUM, PROJECT, make_repository

DOCS = PROJECT / "docs"
PAGES = [PROJECT / "README.md", *sorted(DOCS.glob("*.md")), DOCS / "example/README.md"]
_END = "\x1e"
_PORT = re.compile(r"(?:(?<=127\.0\.0\.1:)|(?<=http\.server ))[0-9]{4}\b")


@dataclass
class Step:
    command: str
    shown: str

    @property
    def exit_code(self):
        return int(stated[1]) if (stated := re.search(r"# exits (\d+)$", self.command)) else 0

    def fits(self, printed):
        """`...` stands for any text, and the width of white space doesn't count."""
        parts = [re.escape(" ".join(part.split())) for part in self.shown.split("...")]
        return re.fullmatch(".*".join(parts), " ".join(printed.split())) is not None


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def steps_of(text):
    return [
        Step(command.replace("\n> ", "\n").strip(), shown)
        for block in blocks(text, "console")
        for command, shown in re.findall(r"^\$ (.*\n(?:> .*\n)*)((?:(?!\$ ).*\n)*)", block, re.M)
    ]


def with_free_ports(text):
    """So that an example reaches only the servers that it starts."""
    ports = {port: free_port() for port in set(_PORT.findall(text))}
    return _PORT.sub(lambda port: str(ports[port[0]]), text)


def type_in(steps, folder, environ):
    """Each step's output and exit code, from one shell in a fresh copy of the example."""
    shutil.copytree(DOCS / "example", folder)
    make_repository(folder, {})
    script = "".join(f"{step.command}\nprintf '{_END}%s{_END}' $?\n" for step in steps)
    path = f"{Path(FERRUM).parent}{os.pathsep}{environ['PATH']}"
    with (
        tempfile.TemporaryFile("w+") as terminal,
        subprocess.Popen(
            ["bash", "-c", script + "wait"],
            cwd=folder,
            env=environ | {"PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=terminal,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as shell,
    ):
        try:
            shell.wait(300)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        terminal.seek(0)
        *parts, _ = terminal.read().split(_END)
    return list(zip(parts[::2], map(int, parts[1::2]), strict=True))
