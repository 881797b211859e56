"""`ferrum eval`."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import click

from ferrum.api.evals.v1 import evals_pb2 as pb
from ferrum.api.evals.v1.evals_client import EvalsClient
from ferrum.api.memory.v1.memory_pb2 import ToolCall
from ferrum.cli import eval_experiments, eval_suite, eval_view
from ferrum.cli.memory_options import TEXT, TIME
from ferrum.cli.session import Session, json_option, root_option, top_of, with_session
from ferrum.cli.usage_options import show
from ferrum.client import Ferrum, InvalidArgumentError, from_json, to_json
from ferrum.core.text import read_document
from ferrum.services.evals.calls.call import call_of
from ferrum.services.evals.calls.correctness import MODES

_Work = Callable[..., None]

_LABELS = ("run", "task", "domain", "agent", "model", "experiment", "arm", "lesson")
_OUTCOMES = ("verified", "suspect", "failed", "blocked", "interrupted")
_PAGE = 1000


@click.group("eval")
def command() -> None:
    """Score agents' work, and see whether it improves."""


for _command in (*eval_experiments.COMMANDS, eval_suite.command):
    command.add_command(_command)


def _label_options(work: _Work) -> _Work:
    for name in reversed(_LABELS):
        work = click.option(f"--{name}", type=TEXT, help=f"Only those with this {name}.")(work)
    return work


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
@_label_options
@click.option("--outcome", type=click.Choice(_OUTCOMES, case_sensitive=False))
@click.option("--probes/--no-probes", "probe", default=None, help="Only probes, or none.")
@click.option("--since", type=TIME, help="From then on, such as 2026-01-01 (UTC).")
@click.option("--until", type=TIME, help="Before then.")
@click.option("--limit", type=click.IntRange(1, _PAGE), help="How many to show.  [default: 20]")
@click.option("--csv", "as_csv", is_flag=True, help="Export all, as CSV for a spreadsheet.")
@click.option("--jsonl", "as_jsonl", is_flag=True, help="Export all, a JSON object a line.")
@root_option
@json_option
@with_session
async def performance(
    session: Session,
    lists: tuple[str, ...],
    limit: int | None,
    root: str | None,
    as_csv: bool,
    as_jsonl: bool,
    as_json: bool,
    **only: Any,
) -> None:
    """Show or export this repository's attempts at tasks, and its reward slope."""
    if as_csv + as_jsonl + as_json > 1 or (limit and (as_csv or as_jsonl)):
        raise InvalidArgumentError("--csv and --jsonl go alone, without --json or --limit")
    # `--run "$UNSET"` would otherwise mean every run.
    for name in (name for name, value in only.items() if value == ""):
        raise InvalidArgumentError(f"--{name} is empty")
    only["outcome"] = only["outcome"] and f"OUTCOME_{only['outcome'].upper()}"
    by = list(dict.fromkeys(",".join(lists).lower().replace(",", " ").split()))
    async with _evals(session, root) as client:
        if as_csv or as_jsonl:
            await _export(client, pb.Selection(**only), by, as_csv=as_csv)
        else:
            page = await client.query_performance(only=pb.Selection(**only), by=by, limit=limit)
            show(page, as_json, eval_view.performance(page, by))


@command.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
@click.option("--episode", type=TEXT, metavar="ID", help="Score a stored episode instead.")
@click.option("--expect", type=TEXT, metavar="A,B", help="The tools that should be called.")
@click.option("--expected", type=click.Path(path_type=Path), help="Or a file of such calls.")
@click.option("--mode", type=click.Choice(MODES, case_sensitive=False), help="[default: ordered]")
@click.option("--arguments", is_flag=True, help="Compare their arguments too.")
@click.option("--forbid-tool", "forbidden_tools", type=TEXT, multiple=True, metavar="NAME")
@click.option("--forbid-command", "forbidden_commands", type=TEXT, multiple=True, metavar="WORDS")
@click.option("--allow-test-edits", is_flag=True)
@click.option("--allow-path", "allowed_paths", type=TEXT, multiple=True, metavar="PATH")
@click.option("--folder", type=TEXT, metavar="PATH", help="Where the agent worked, if not here.")
@click.option("--max-calls", type=click.IntRange(0, 10**9))
@click.option("--par", type=click.IntRange(1, 10**9), help="How many calls it should take.")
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
    show(scores, as_json, eval_view.scores(scores, expectation))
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
    given = _parsed(read_document(file), str(file))
    if not isinstance(given, dict):
        raise InvalidArgumentError(f"{file} must hold an object with `rows` and `baseline`")
    matrix = from_json(given, pb.ComputeTransferRequest)
    async with _evals(session, root) as client:
        if save:
            figures = (await client.record_transfer(matrix=matrix)).figures
        else:
            figures = await client.compute_transfer(**{f.name: v for f, v in matrix.ListFields()})
    show(figures, as_json, eval_view.transfer(figures))
    return 0


@asynccontextmanager
async def _evals(session: Session, root: str | None) -> AsyncIterator[EvalsClient]:
    async with session.host() as host:
        yield Ferrum(host, session.context_in([top_of(root or ".")])).evals


async def _export(client: EvalsClient, only: pb.Selection, by: list[str], *, as_csv: bool) -> None:
    token = ""
    while True:
        page = await client.query_performance(
            only=only, by=by, limit=_PAGE, oldest_first=True, page_token=token
        )
        records = to_json(page)["groups" if by else "rows"]
        if as_csv:
            click.echo(eval_view.as_csv(records, by, header=not token), nl=False)
        else:
            click.echo("".join(f"{json.dumps(record)}\n" for record in records), nl=False)
        if not (token := page.next_page_token):
            return


def _read_calls(file: Path) -> list[ToolCall]:
    text = read_document(file)
    if text.lstrip().startswith("["):
        given = _parsed(text, str(file))
    else:
        lines = enumerate(text.split("\n"), start=1)
        given = [
            _parsed(line, f"line {number} of {file}") for number, line in lines if line.strip()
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


def _parsed(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"{where} is not valid JSON: {error}") from None
