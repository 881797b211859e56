"""`ferrum graph`."""

import json
import sys
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

import click

from ferrum.api.graph.v1 import graph_pb2 as pb
from ferrum.api.graph.v1.graph_client import GraphClient
from ferrum.cli import graph_export, graph_view
from ferrum.cli.job_view import say
from ferrum.cli.kb_view import note
from ferrum.cli.memory_options import TEXT
from ferrum.cli.memory_transfer import replacing
from ferrum.cli.session import Session, json_option, print_json, with_session
from ferrum.client import Ferrum, InvalidArgumentError, LimitExceededError, from_json, to_json
from ferrum.core.text import decode

_MAX_INPUT_BYTES = 1 << 20
_PAGE = 1000

_graph_option = click.option(
    "--graph", "-g", type=TEXT, default="", metavar="NAME", help="[default: default]"
)
_plan_argument = click.argument("plan_id", type=TEXT, required=False)


@click.group("graph")
def command() -> None:
    """Query, show and export the graph of goals, plans and outcomes."""


@command.command()
@click.argument("text", type=TEXT)
@click.option(
    "--param", "-p", "pairs", type=TEXT, multiple=True, metavar="NAME=JSON", help="Set $NAME."
)
@_graph_option
@click.option("--write", is_flag=True, help="Allow CREATE, SET, REMOVE and DELETE.")
@click.option("--max-rows", type=click.IntRange(1, 100_000), default=1000, show_default=True)
@click.option("--timeout", type=click.FloatRange(0.001, 40), default=10, help="[default: 10 s]")
@json_option
@with_session
async def query(
    session: Session,
    text: str,
    pairs: tuple[str, ...],
    graph: str,
    write: bool,
    max_rows: int,
    timeout: float,
    as_json: bool,
) -> None:
    """Run a query and print its rows. With - as TEXT, it is read from standard input."""
    request: dict[str, Any] = {
        "query": _standard_input() if text == "-" else text,
        "parameters": from_json({"parameters": _parameters(pairs)}, pb.QueryRequest).parameters,
        "graph": graph,
        "max_rows": max_rows,
        "timeout_seconds": timeout,
    }
    async with _client(session) as client:
        result = to_json(await (client.write(**request) if write else client.query(**request)))
    if as_json:
        print_json(result)
    else:
        say(graph_view.result(result))
        note("rows were left out; raise --max-rows, or page with SKIP" * result["truncated"])


@command.command()
@_plan_argument
@_graph_option
@json_option
@with_session
async def show(session: Session, plan_id: str | None, graph: str, as_json: bool) -> None:
    """Show one plan as a tree, or else the newest plans and what the graph holds."""
    async with _client(session) as client:
        if plan_id is None:
            shown = to_json(await client.list_plans(graph=graph))
            shown["schema"] = to_json(await client.get_schema(graph=graph))
        else:
            shown = await _whole_plan(client, plan_id)
    if as_json:
        print_json(shown)
    else:
        say(graph_view.overview(shown) if plan_id is None else graph_view.plan(shown))


@command.command()
@_plan_argument
@_graph_option
@click.option(
    "--format",
    "form",
    type=click.Choice(list(graph_export.FORMATS), case_sensitive=False),
    default="json",
    show_default=True,
)
@click.option("--output", "-o", default="-", metavar="FILE", help="[default: standard output]")
@with_session
async def export(session: Session, plan_id: str | None, graph: str, form: str, output: str) -> None:
    """Write all nodes and edges of one plan, or else of the graph, as they are at one moment."""
    if plan_id == "":
        raise InvalidArgumentError("the plan's id is empty; leave it out for the whole graph")
    async with (
        _client(session) as client,
        aclosing(client.export(graph=graph, plan_id=plan_id or "")) as replies,
    ):
        first = await anext(replies)  # so that a call that is refused prints nothing

        async def batches() -> AsyncIterator[dict[str, Any]]:
            yield to_json(first)
            async for reply in replies:
                yield to_json(reply)

        with replacing(output) as file:
            async for text in graph_export.FORMATS[form](batches()):
                file.write(text.encode())


@asynccontextmanager
async def _client(session: Session) -> AsyncIterator[GraphClient]:
    async with session.host() as host:
        yield Ferrum(host, session.context_in([])).graph


async def _whole_plan(client: GraphClient, id: str) -> dict[str, Any]:
    page = await client.get_plan(plan_id=id, limit=_PAGE)
    plan = page.plan
    while page.next_page_token:
        page = await client.get_plan(plan_id=id, limit=_PAGE, page_token=page.next_page_token)
        plan.steps.extend(page.plan.steps)
    return to_json(plan)


def _standard_input() -> str:
    data = sys.stdin.buffer.read(_MAX_INPUT_BYTES + 1)
    if len(data) > _MAX_INPUT_BYTES:
        raise LimitExceededError("the query is longer than 1 MiB; pass data with --param")
    if (text := decode(data)) is None:
        raise InvalidArgumentError("standard input holds binary data, not a query")
    return text.content.replace("\r\n", "\n").replace("\r", "\n")


def _parameters(pairs: tuple[str, ...]) -> dict[str, Any]:
    parameters = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not (name and equals):
            raise InvalidArgumentError(f"--param takes NAME=JSON, such as n=3, not {pair!r:.80}")
        if name in parameters:
            raise InvalidArgumentError(f"--param {name} is given twice")
        try:
            parameters[name] = json.loads(value)
        except (ValueError, RecursionError):
            raise InvalidArgumentError(
                f"--param {name} isn't JSON; text needs quotes, as in --param '{name}=\"text\"'"
            ) from None
    return parameters
