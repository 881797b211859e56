"""Runs the test command of each package in its own folder, one after another."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from typing import Any

from .events import WORKSPACE, Log

_TAIL_BYTES = 2000


def main() -> None:
    log = Log()
    for name, folder in log.request["links"].items():
        _link(os.path.join("node_modules", name), folder)
    for number, package in enumerate(log.request["packages"]):
        if not _is_covered(package):
            log.write("begin", number=number)
            code, output = _run(package, log.request["texts"])
            log.write("finish", number=number, code=code, output=output)
            sys.stdout.write(f"{package['folder']}: exit code {code}\n{output}\n")


def _link(place: str, folder: str) -> None:
    """As `npm install` would, for a workspace that is new or was never installed."""
    if not os.path.lexists(place):
        with suppress(OSError):
            os.makedirs(os.path.dirname(place), exist_ok=True)
            os.symlink(os.path.relpath(folder, os.path.dirname(place)), place)


def _is_covered(package: dict[str, Any]) -> bool:
    """Whether the script at the top has run this workspace's tests already."""
    with suppress(OSError), open(package["unless_in"], encoding="utf-8", errors="replace") as file:
        return f'"id":"{package["folder"]}/' in file.read()
    return False


def _run(package: dict[str, Any], texts: list[str]) -> tuple[int, str]:
    folder = os.path.normpath(os.path.join(WORKSPACE, package["folder"]))
    environment = {**os.environ, **package["environment"], "PWD": folder}
    with tempfile.TemporaryFile() as output:
        try:
            for name, number in package["inputs"].items():
                os.makedirs(os.path.dirname(path := os.path.join(folder, name)), exist_ok=True)
                with open(path, "w", encoding="utf-8") as file:
                    file.write(texts[number])
            argv = package["argv"]
            code = subprocess.call(argv, cwd=folder, env=environment, stdout=output, stderr=output)
        except OSError as error:
            return 127, f"{package['argv'][0]} can't be started: {error}"
        output.seek(max(0, output.seek(0, os.SEEK_END) - _TAIL_BYTES))
        return code, output.read().decode(errors="replace").strip()
