"""What long work is doing, on standard error."""

import asyncio
import shutil
import sys
import time
from collections.abc import Iterable
from typing import Self

import click

from ferrum.api.common.v1.progress_pb2 import Progress
from ferrum.cli.common.output import say

PATIENCE_SECONDS = 0.5
"""For a call whose `running` answers feed the line."""

_REDRAW_SECONDS = 0.25
_LOG_SECONDS = 30
_CLEAR_LINE = "\r\x1b[K"


class ProgressLine:
    """On a terminal, one live line that goes when the work ends.

    In a pipe it is silent, but for a line every half minute if the work has moved on.
    It needs a running event loop.
    """

    def __init__(self, doing: str) -> None:
        self._doing = doing
        self._live = sys.stderr.isatty()
        self._began = time.monotonic()
        self._written = ""

    def __enter__(self) -> Self:
        self._wait()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        self._clear()

    def update(self, doing: str) -> None:
        self._doing = "".join(filter(str.isprintable, doing)) or self._doing

    def follow(self, progress: Progress) -> None:
        share = f"{progress.done:,.0f}/{progress.total:,.0f} " if progress.total else ""
        self.update(share + progress.message)

    def say(self, lines: Iterable[str]) -> None:
        """Lines that stay, above the live one."""
        self._clear()
        say(lines, err=True)

    def _wait(self) -> None:
        seconds = _REDRAW_SECONDS if self._live else _LOG_SECONDS
        self._timer = asyncio.get_running_loop().call_later(seconds, self._write)

    def _write(self) -> None:
        if self._live:
            elapsed = f"… {time.monotonic() - self._began:.0f} s"
            room = shutil.get_terminal_size().columns - 1 - len(elapsed)
            click.echo(_CLEAR_LINE + self._doing[:room] + elapsed, err=True, nl=False)
        elif self._doing != self._written:
            click.echo(f"{self._doing}…", err=True)
        self._written = self._doing
        self._wait()

    def _clear(self) -> None:
        if self._live and self._written:
            click.echo(_CLEAR_LINE, err=True, nl=False)
            self._written = ""
