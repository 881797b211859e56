"""What `ferrum usage` and `ferrum budget` share."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import wraps
from pathlib import Path
from typing import Any

import click

from ferrum.api.metering.v1 import metering_pb2 as pb
from ferrum.api.metering.v1.metering_client import MeteringClient
from ferrum.cli.common.options import refuse_empty
from ferrum.cli.common.parameters import TEXT
from ferrum.cli.common.session import Session
from ferrum.client import Ferrum

_LABELS = {
    "token": ("NAME", "This token's calls; `local` is those made on this machine."),
    "project": ("NAME", "This project's; `.` is the working folder's."),
    "agent": ("NAME", "This agent's."),
    "task": ("ID", "This task's."),
    "run": ("ID", "This run's."),
}


def label_options(work: Callable[..., None]) -> Callable[..., None]:
    """Gives the command one argument, `labels`."""

    @wraps(work)
    def run(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in _LABELS}
        refuse_empty(given)
        work(labels=pb.Labels(**given), **arguments)

    for name, (metavar, words) in _LABELS.items():
        run = click.option(f"--{name}", type=TEXT, metavar=metavar, help=words)(run)
    return run


@asynccontextmanager
async def metering(
    session: Session, labels: pb.Labels | None = None
) -> AsyncIterator[MeteringClient]:
    roots: list[Path] = [session.working_folder()] if labels and labels.project == "." else []
    async with session.host() as host:
        yield Ferrum(host, session.operator(roots)).metering
