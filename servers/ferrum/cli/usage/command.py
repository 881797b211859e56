"""`ferrum usage`."""

from typing import Any

import click
from google.protobuf.timestamp_pb2 import Timestamp

from ferrum.api.metering.v1 import metering_pb2 as pb
from ferrum.cli.common.formats import count
from ferrum.cli.common.options import Decorator, json_option, listed_names, page_options
from ferrum.cli.common.output import show
from ferrum.cli.common.paging import say_more
from ferrum.cli.common.parameters import TEXT, TIME, UTC_TIME
from ferrum.cli.common.session import Session, with_session
from ferrum.cli.usage import view
from ferrum.cli.usage.options import label_options, metering
from ferrum.client import InvalidArgumentError


@click.command()
@click.option(
    "--by",
    "lists",
    type=TEXT,
    multiple=True,
    metavar="A,B",
    help="Group by run, task, agent, project, token, provider, model, purpose, day or month. "
    "[default: provider,model]",
)
@click.option(
    "--since", type=UTC_TIME, help="From then on, such as 2026-01-01. In UTC, as budgets' days are."
)
@click.option("--until", type=UTC_TIME, help="Before then, in UTC too.")
@label_options
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV that is safe in a spreadsheet.")
@json_option
@with_session
async def _report(
    session: Session,
    lists: tuple[str, ...],
    since: Timestamp | None,
    until: Timestamp | None,
    labels: pb.Labels,
    as_csv: bool,
    as_json: bool,
) -> None:
    if as_csv and as_json:
        raise InvalidArgumentError("choose one of --csv and --json")
    by = listed_names(lists or ["provider,model"])
    async with metering(session, labels) as client:
        sums = await client.report_usage(by=by, since=since, until=until, only=labels)
    if as_csv:
        click.echo(view.report_csv(sums, by), nl=False)
    else:
        show(sums, as_json, view.report(sums, by))


@click.group("usage", params=_report.params, invoke_without_command=True)
@click.pass_context
def command(context: click.Context, /, **arguments: Any) -> None:
    """Sum what model calls used and cost, or see the ledger and set prices."""
    if context.invoked_subcommand is None:
        context.invoke(_report, **arguments)
    elif any(arguments.values()):
        raise click.UsageError(f"options go after `{context.invoked_subcommand}`")


@command.command("list")
@click.option("--since", type=TIME, help="From then on, such as 2026-01-01, in local time.")
@click.option("--until", type=TIME, help="Before then.")
@label_options
@page_options(50, 2000)
@json_option
@with_session
async def list_(session: Session, labels: pb.Labels, as_json: bool, **bounds: Any) -> None:
    """List the latest calls. With --json, each has its labels and rates."""
    async with metering(session, labels) as client:
        listed = await client.list_usage(only=labels, **bounds)
    show(listed, as_json, view.ledger(listed.rows))
    say_more(listed)


@command.command()
@json_option
@with_session
async def reprice(session: Session, as_json: bool) -> None:
    """Price the calls that were recorded unpriced, if their models have a price by now."""
    async with metering(session) as client:
        done = await client.reprice()
    outcome = (
        f"Priced: {count(done.priced_calls, 'call')}. Still unpriced: {done.unpriced_calls:,}."
    )
    show(done, as_json, [outcome])


@command.group()
def price() -> None:
    """Set prices of your own, which come before the published ones."""


def _rate(name: str, words: str, required: bool = False) -> Decorator:
    return click.option(name, type=TEXT, metavar="USD", required=required, help=words)


@price.command("set")
@click.argument("provider", type=TEXT)
@click.argument("model", type=TEXT)
@_rate("--input", "For a million input tokens.", required=True)
@_rate("--output", "For a million output tokens.", required=True)
@_rate("--cache-read", "For a million read from the cache.  [default: as --input]")
@_rate("--cache-write", "For a million written to it.  [default: as --input]")
@_rate("--cache-write-1h", "For a million kept an hour.  [default: as --cache-write]")
@_rate("--web-search", "For a thousand searches.")
@click.option(
    "--above",
    type=click.IntRange(0, 10**9),
    default=0,
    metavar="TOKENS",
    help="These rates are for the calls with a longer prompt.",
)
@json_option
@with_session
async def set_(
    session: Session, provider: str, model: str, above: int, as_json: bool, **rates: str | None
) -> None:
    """Set a model's price for the calls to come. The MODEL '*' is any of that provider."""
    given = pb.Rates(**{name: (rate or "").removeprefix("$") for name, rate in rates.items()})
    wanted = pb.Price(provider=provider, model=model, rates=given, above_tokens=above)
    async with metering(session) as client:
        done = await client.set_price(price=wanted)
    lines = list(view.prices([done.price]))
    if calls := done.unpriced_calls:
        lines.append(f"`ferrum usage reprice` applies it to {count(calls, 'unpriced call')}.")
    show(done, as_json, lines)


@price.command("list")
@json_option
@with_session
async def list_prices(session: Session, as_json: bool) -> None:
    """List your prices, in dollars for a million tokens or a thousand searches."""
    async with metering(session) as client:
        listed = await client.list_prices()
    none = ["You have set no price, so the published ones apply."]
    show(listed, as_json, view.prices(listed.prices) if listed.prices else none)


@price.command()
@click.argument("provider", type=TEXT)
@click.argument("model", type=TEXT)
@json_option
@with_session
async def remove(session: Session, provider: str, model: str, as_json: bool) -> None:
    """Go back to the published price, if there is one."""
    async with metering(session) as client:
        done = await client.remove_price(provider=provider, model=model)
    show(done, as_json, [f"Your price for {model} of {provider} is removed."])
