"""`ferrum budget`."""

import click

from ferrum.api.metering.v1 import metering_pb2 as pb
from ferrum.cli.common.budgets import PERIODS, terms_of
from ferrum.cli.common.options import json_option, page_options
from ferrum.cli.common.output import show
from ferrum.cli.common.paging import say_more
from ferrum.cli.common.parameters import TEXT
from ferrum.cli.common.session import Session, with_session
from ferrum.cli.usage import view as usage_view
from ferrum.cli.usage.options import label_options, metering

_UNITS = {"usd": pb.UNIT_USD, "tokens": pb.UNIT_TOKENS}


@click.group("budget")
def command() -> None:
    """Limit what model calls may cost."""


@command.command("set")
@click.argument("limit", type=TEXT)
@label_options
@json_option
@with_session
async def set_(session: Session, limit: str, labels: pb.Labels, as_json: bool) -> None:
    """Set, raise or lower a budget. With no option, it is for every call.

    LIMIT is dollars or tokens, in total or for each day or month of UTC: 0.50, 15/day,
    2Mtokens/month. What the period has spent already counts.
    """
    terms = terms_of(limit)
    async with metering(session, labels) as client:
        done = await client.set_budget(labels=labels, **terms)
    show(done, as_json, usage_view.budgets([done.budget]))


@command.command("list")
@click.option("--run", type=TEXT, default="", metavar="ID", help="Only this run's.")
@page_options(50, 1000)
@json_option
@with_session
async def list_(session: Session, run: str, limit: int, page_token: str, as_json: bool) -> None:
    """List the budgets, and what is left of each."""
    async with metering(session) as client:
        listed = await client.list_budgets(run=run, limit=limit, page_token=page_token)
    none = ["There is no budget. `ferrum budget set 15/day` sets one."]
    show(listed, as_json, usage_view.budgets(listed.budgets) if listed.budgets else none)
    say_more(listed)


@command.command()
@label_options
@click.option("--period", type=click.Choice(PERIODS, False), help="Only that of this period.")
@click.option("--unit", type=click.Choice(_UNITS, False), help="Only that in this unit.")
@json_option
@with_session
async def remove(
    session: Session, labels: pb.Labels, period: str | None, unit: str | None, as_json: bool
) -> None:
    """Remove the budgets that were set with the same options."""
    async with metering(session, labels) as client:
        done = await client.remove_budget(
            labels=labels,
            period=PERIODS.get(period or "", pb.PERIOD_UNSPECIFIED),
            unit=_UNITS.get(unit or "", pb.UNIT_UNSPECIFIED),
        )
    show(done, as_json, ["Removed:", *usage_view.budgets(done.budgets)])
