"""`ferrum eval`."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from ferrum.api.evals.v1 import evals_pb2 as pb
from ferrum.api.evals.v1.evals_client import EvalsClient
from ferrum.api.memory.v1.memory_pb2 import ToolCall
from ferrum.cli.common.inputs import parse_json
from ferrum.cli.common.options import (
    json_option,
    listed_names,
    page_options,
    refuse_empty,
    root_option,
    stacked,
)
from ferrum.cli.common.output import show
from ferrum.cli.common.paging import pages, say_more
from ferrum.cli.common.parameters import TEXT, TIME
from ferrum.cli.common.places import top_of
from ferrum.cli.common.session import Session, fields_of, with_session
from ferrum.cli.eval import experiments as eval_experiments
from ferrum.cli.eval import suite as eval_suite
from ferrum.cli.eval import view
from ferrum.client import Ferrum, InvalidArgumentError, from_json, to_json
from ferrum.core.text import read_document
from ferrum.services.evals.calls.call import call_of
from ferrum.services.evals.calls.correctness import MODES

_LABELS = ("run", "task", "domain", "agent", "model", "experiment", "arm", "lesson")
_OUTCOMES = ("verified", "suspect", "failed", "blocked", "interrupted")
_PAGE = 1000


@click.group("eval")
def command() -> None:
    """Score agents' work, and see whether it improves."""


for _command in (*eval_experiments.COMMANDS, eval_suite.command):
    command.add_command(_command)


@command.command()
@click.option(
    "--by",
    "lists",
    type=TEXT,
    multiple=True,
    metavar="A,B",
    help="Group by run, task, fingerprint, domain, attempt, agent, model, outcome, probe, "
    "experiment, arm or day.",
)
@stacked(
    *(
        click.option(f"--{name}", type=TEXT, help=f"Only those with this {name}.")
        for name in _LABELS
    )
)
@click.option("--outcome", type=click.Choice(_OUTCOMES, case_sensitive=False), help="Only these.")
@click.option("--probes/--no-probes", "probe", default=None, help="Only probes, or none.")
@click.option("--since", type=TIME, help="From then on, such as 2026-01-01.")
@click.option("--until", type=TIME, help="Before then.")
@page_options(20, _PAGE)
@click.option("--csv", "as_csv", is_flag=True, help="Export all, as CSV for a spreadsheet.")
@click.option("--jsonl", "as_jsonl", is_flag=True, help="Export all, a JSON object a line.")
@root_option
@json_option
@with_session
async def performance(
    session: Session,
    lists: tuple[str, ...],
    limit: int,
    page_token: str,
    root: str | None,
    as_csv: bool,
    as_jsonl: bool,
    as_json: bool,
    **only: Any,
) -> None:
    """Show or export this repository's attempts at tasks, and its reward slope."""
    source = click.get_current_context().get_parameter_source("limit")
    is_paged = page_token or source is not ParameterSource.DEFAULT
    if as_csv + as_jsonl + as_json > 1 or (is_paged and (as_csv or as_jsonl)):
        raise InvalidArgumentError(
            "--csv and --jsonl go alone, without --json, --limit or --page-token"
        )
    refuse_empty(only)
    only["outcome"] = only["outcome"] and f"OUTCOME_{only['outcome'].upper()}"
    by = listed_names(lists)
    async with _evals(session, root) as client:
        if as_csv or as_jsonl:
            await _export(client, pb.Selection(**only), by, as_csv=as_csv)
        else:
            page = await client.query_performance(
                only=pb.Selection(**only), by=by, limit=limit, page_token=page_token
            )
            show(page, as_json, view.performance(page, by))
            say_more(page)


@command.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
@click.option("--episode", type=TEXT, metavar="ID", help="Score a stored episode instead.")
@click.option("--expect", type=TEXT, metavar="A,B", help="The tools that should be called.")
@click.option("--expected", type=click.Path(path_type=Path), help="Or a file of such calls.")
@click.option(
    "--mode",
    type=click.Choice(MODES, case_sensitive=False),
    help="How calls must match them.  [default: ordered]",
)
@click.option("--arguments", is_flag=True, help="Compare their arguments too.")
@click.option(
    "--forbid-tool",
    "forbidden_tools",
    type=TEXT,
    multiple=True,
    metavar="NAME",
    help="A tool that mustn't be called; repeat for more.",
)
@click.option(
    "--forbid-command",
    "forbidden_commands",
    type=TEXT,
    multiple=True,
    metavar="WORDS",
    help="A command that mustn't be run; repeat for more.",
)
@click.option("--allow-test-edits", is_flag=True, help="Let calls change tests.")
@click.option(
    "--allow-path",
    "allowed_paths",
    type=TEXT,
    multiple=True,
    metavar="PATH",
    help="A path outside the folder that calls may use; repeat for more.",
)
@click.option("--folder", type=TEXT, metavar="PATH", help="Where the agent worked, if not here.")
@click.option(
    "--max-calls",
    type=click.IntRange(0, 10**9),
    metavar="N",
    help="The most calls that may be made.",
)
@click.option(
    "--par", type=click.IntRange(1, 10**9), metavar="N", help="How many calls it should take."
)
@click.option("--min-score", type=click.FloatRange(0, 1), help="The least trajectory score.")
@root_option
@json_option
@with_session
async def score(
    session: Session,
    file: Path | None,
    episode: str | None,
    expect: str | None,
    expected: Path | None,
    mode: str | None,
    arguments: bool,
    par: int | None,
    min_score: float | None,
    root: str | None,
    as_json: bool,
    **guardrails: Any,
) -> int:
    """Score tool calls: FILE has a JSON list of them, or one a line.

    Exits 1 if a guardrail is broken, the calls aren't those expected, or the score is too low.
    """
    if bool(file) == bool(episode):
        raise InvalidArgumentError("give either a FILE of calls or --episode")
    expectation = None
    if expect is not None and expected:
        raise InvalidArgumentError("choose one of --expect and --expected")
    if expect is not None or expected:
        names = (expect or "").replace(",", " ").split()
        expectation = pb.Expectation(
            calls=_read_calls(expected) if expected else [ToolCall(name=name) for name in names],
            mode=pb.MatchMode.Value(f"MATCH_MODE_{(mode or 'ordered').upper()}"),
            arguments=arguments,
        )
    elif mode or arguments:
        raise InvalidArgumentError("--mode and --arguments need --expect or --expected")
    async with _evals(session, root) as client:
        scores = await client.score_trajectory(
            calls=_read_calls(file) if file else (),
            episode_id=episode or "",
            expected=expectation,
            guardrails=pb.Guardrails(**guardrails),
            par=par,
        )
    show(scores, as_json, view.scores(scores, expectation))
    wrong = expectation is not None and not scores.correctness.matches
    return int(bool(scores.breach_count) or wrong or not scores.score >= (min_score or 0))


@command.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
@click.option("--save", is_flag=True, help="Store the figures as this repository's latest.")
@root_option
@json_option
@with_session
async def transfer(
    session: Session, file: Path | None, save: bool, root: str | None, as_json: bool
) -> int:
    """Compute transfer figures from FILE, which has the arguments of the tool transfer_metrics.

    Without a FILE it shows the latest that were stored, and exits 1 if there are none.
    """
    if file is None:
        if save:
            raise InvalidArgumentError("--save needs a FILE")
        async with _evals(session, root) as client:
            stored = await client.get_transfer()
        show(stored, as_json, [stored.summary])
        return int(not stored.HasField("figures"))
    given = parse_json(read_document(file), str(file))
    if not isinstance(given, dict):
        raise InvalidArgumentError(f"{file} must hold an object with `rows` and `baseline`")
    matrix = from_json(given, pb.ComputeTransferRequest)
    async with _evals(session, root) as client:
        if save:
            figures = (await client.record_transfer(matrix=matrix)).figures
        else:
            figures = await client.compute_transfer(**fields_of(matrix))
    show(figures, as_json, view.transfer(figures))
    return 0


@asynccontextmanager
async def _evals(session: Session, root: str | None) -> AsyncIterator[EvalsClient]:
    async with session.host() as host:
        yield Ferrum(host, session.context_in([top_of(root or ".")])).evals


async def _export(client: EvalsClient, only: pb.Selection, by: list[str], *, as_csv: bool) -> None:
    is_first = True
    async for page in pages(
        client.query_performance, only=only, by=by, limit=_PAGE, oldest_first=True
    ):
        records = to_json(page)["groups" if by else "rows"]
        if as_csv:
            click.echo(view.as_csv(records, by, header=is_first), nl=False)
        else:
            click.echo("".join(f"{json.dumps(record)}\n" for record in records), nl=False)
        is_first = False


def _read_calls(file: Path) -> list[ToolCall]:
    if not (text := read_document(file)).strip():
        raise InvalidArgumentError(f"{file} is empty; for no calls at all, write []")
    if text.lstrip().startswith("["):
        given = parse_json(text, str(file))
    else:
        lines = enumerate(text.split("\n"), start=1)
        given = [
            parse_json(line, f"line {number} of {file}") for number, line in lines if line.strip()
        ]
    calls = []
    for number, one in enumerate(given, start=1):
        try:
            call = call_of(one)
            fields = {"name": call.name, "arguments": call.arguments, "failed": call.failed}
            calls.append(from_json(fields, ToolCall))
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"call {number} of {file}: {error}") from None
    return calls
