"""What `ferrum usage` and `ferrum budget` share."""

import re
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from decimal import Decimal
from functools import wraps
from pathlib import Path
from typing import Any, TypedDict

import click
from google.protobuf.message import Message

from ferrum.api.metering.v1 import metering_pb2 as pb
from ferrum.api.metering.v1.metering_client import MeteringClient
from ferrum.cli.job_view import say
from ferrum.cli.memory_options import TEXT
from ferrum.cli.session import Session, print_json
from ferrum.client import Ferrum, InvalidArgumentError, to_json

PERIODS = {"total": pb.PERIOD_TOTAL, "day": pb.PERIOD_DAY, "month": pb.PERIOD_MONTH}
_SCALES = {"": 1, "k": 10**3, "m": 10**6}
_LIMIT = re.compile(
    r"(?:\$?(?P<usd>[0-9]*\.?[0-9]+) ?(?:usd)?"
    r"|(?P<tokens>[0-9]*\.?[0-9]+) ?(?P<scale>[km]?) ?tokens?)"
    r"(?: ?/ ?(?P<period>total|day|month))?"
)
_LABELS = {
    "token": ("NAME", "This token's calls; `local` is those made on this machine."),
    "project": ("NAME", "This project's; `.` is the working folder's."),
    "agent": ("NAME", "This agent's."),
    "task": ("ID", "This task's."),
    "run": ("ID", "This run's."),
}


class Terms(TypedDict):
    limit: str
    unit: pb.Unit.ValueType
    period: pb.Period.ValueType


def terms_of(text: str) -> Terms:
    """A limit as it is typed: 15/day, or 2Mtokens/month."""
    if not (found := _LIMIT.fullmatch(text.strip().lower())):
        raise InvalidArgumentError(
            f"{text!r} is no limit; use dollars, as in 0.50 or 15/day, or tokens, as in "
            "500ktokens or 2Mtokens/month"
        )
    period = PERIODS[found["period"] or "total"]
    if found["usd"]:
        return Terms(limit=found["usd"], unit=pb.UNIT_USD, period=period)
    tokens = Decimal(found["tokens"]) * _SCALES[found["scale"]]
    return Terms(limit=f"{tokens:f}", unit=pb.UNIT_TOKENS, period=period)


def label_options(work: Callable[..., None]) -> Callable[..., None]:
    """Gives the command one argument, `labels`."""

    @wraps(work)
    def run(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in _LABELS}
        # `--run "$UNSET"` would otherwise mean every run.
        for name in (name for name, value in given.items() if value == ""):
            raise click.UsageError(f"--{name} is empty")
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


def show(reply: Message, as_json: bool, lines: Iterable[str]) -> None:
    if as_json:
        print_json(to_json(reply))
    else:
        say(lines)
