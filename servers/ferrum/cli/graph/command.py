"""`ferrum graph`."""

import json
import re
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

import click

from ferrum.api.graph.v1 import graph_pb2 as pb
from ferrum.api.graph.v1.graph_client import GraphClient
from ferrum.cli.common.inputs import standard_input
from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option, limit_option, page_options
from ferrum.cli.common.output import note, replacing, show
from ferrum.cli.common.paging import pages, say_more
from ferrum.cli.common.parameters import TEXT, Span
from ferrum.cli.common.session import Session, with_session
from ferrum.cli.graph import export as graph_export
from ferrum.cli.graph import view
from ferrum.client import Ferrum, InvalidArgumentError, from_json, to_json

_PAGE = 1000

_graph_option = click.option(
    "-g", "--graph", type=TEXT, default="", metavar="NAME", help="Which graph.  [default: default]"
)
_plan_argument = click.argument("plan_id", type=TEXT, required=False, metavar="[ID]")


@click.group("graph")
def command() -> None:
    """Query, show and export the graph of goals, plans and outcomes."""


@command.command()
@click.argument("text", type=TEXT)
@click.option(
    "-p", "--param", "pairs", type=TEXT, multiple=True, metavar="NAME=JSON", help="Set $NAME."
)
@_graph_option
@click.option("--write", is_flag=True, help="Allow CREATE, SET, REMOVE and DELETE.")
@limit_option(1000, 100_000)
@click.option(
    "--timeout", type=Span(most=40), default="10s", show_default=True, help="When to give up."
)
@json_option
@with_session
async def query(
    session: Session,
    text: str,
    pairs: tuple[str, ...],
    graph: str,
    write: bool,
    limit: int,
    timeout: float,
    as_json: bool,
) -> None:
    """Run a query and print its rows. With - as TEXT, it is read from standard input."""
    request: dict[str, Any] = {
        "query": re.sub(r"\r\n?", "\n", standard_input(1)) if text == "-" else text,
        "parameters": from_json({"parameters": _parameters(pairs)}, pb.QueryRequest).parameters,
        "graph": graph,
        "max_rows": limit,
        "timeout_seconds": timeout,
    }
    async with _client(session) as client:
        result = to_json(await (client.write(**request) if write else client.query(**request)))
    show(result, as_json, view.result(result))
    if result["truncated"]:
        note("rows were left out; raise --limit, or page with SKIP")


@command.command("show")
@_plan_argument
@_graph_option
@page_options(20, 500)
@json_option
@with_session
async def show_(
    session: Session, plan_id: str | None, graph: str, limit: int, page_token: str, as_json: bool
) -> None:
    """Show one plan as a tree, or else the newest plans and what the graph holds."""
    async with _client(session) as client:
        if plan_id is not None:
            plan = await _whole_plan(client, plan_id)
            show(plan, as_json, view.plan(plan))
            return
        page = await client.list_plans(graph=graph, limit=limit, page_token=page_token)
        overview = to_json(page) | {"schema": to_json(await client.get_schema(graph=graph))}
    show(overview, as_json, view.overview(overview))
    say_more(page)


@command.command()
@_plan_argument
@_graph_option
@click.option(
    "--format",
    "form",
    type=click.Choice(list(graph_export.FORMATS), case_sensitive=False),
    default="json",
    show_default=True,
    help="What to write.",
)
@click.option(
    "-o", "--output", default="-", metavar="FILE", help="Where to.  [default: standard output]"
)
@json_option
@with_session
async def export(
    session: Session, plan_id: str | None, graph: str, form: str, output: str, as_json: bool
) -> None:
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

        texts = graph_export.FORMATS[form](batches())
        if as_json and output == "-":
            # Held back until it is whole, so that a failure leaves no half of a document.
            whole = "".join([text async for text in texts])
            print_json(json.loads(whole) if form == "json" else {form: whole})
            return
        with replacing(output) as file:
            async for text in texts:
                file.write(text.encode())
    if as_json:
        print_json({"file": output})


@asynccontextmanager
async def _client(session: Session) -> AsyncIterator[GraphClient]:
    async with session.host() as host:
        yield Ferrum(host, session.context_in([])).graph


async def _whole_plan(client: GraphClient, id: str) -> dict[str, Any]:
    first, *rest = [page async for page in pages(client.get_plan, plan_id=id, limit=_PAGE)]
    for page in rest:
        first.plan.steps.extend(page.plan.steps)
    return to_json(first.plan)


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
