"""What the `ferrum payments` commands share."""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import click

from ferrum.api.payments.v1.payments_client import PaymentsClient
from ferrum.cli.common.inputs import standard_input
from ferrum.cli.common.session import Session
from ferrum.client import Ferrum
from ferrum.core.text import read_document

_MAX_MIB = 15
_SHORTEST_TOKEN = 100


@asynccontextmanager
async def payments(session: Session) -> AsyncIterator[PaymentsClient]:
    async with session.host() as host:
        yield Ferrum(host, session.operator([])).payments


def document(name: str) -> str:
    """A file's text, or with - the standard input's."""
    return standard_input(_MAX_MIB) if name == "-" else read_document(Path(name), _MAX_MIB)


def token_in(argument: str) -> str:
    """A token, or the name of a file that holds one. An editor may have wrapped its lines."""
    is_token = len(argument) >= _SHORTEST_TOKEN and not os.path.exists(argument)
    text = argument.encode(errors="replace").decode() if is_token else document(argument)
    return text if text.lstrip().startswith("{") else "".join(text.split())


def at_a_terminal(act: str) -> None:
    if not sys.stdin.isatty():
        raise click.UsageError(f"only a person at a terminal can {act}")
