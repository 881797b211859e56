"""`ferrum eval suite`."""

import json
from collections import Counter
from collections.abc import Iterable
from contextlib import aclosing
from pathlib import Path

import click

from ferrum.api.agent.v1.exercise_pb2 import EXERCISE_ROLE_LEARN, Exercise
from ferrum.api.experiments.v1 import experiments_pb2 as pb
from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option, root_option
from ferrum.cli.common.output import say, show, write_file
from ferrum.cli.common.parameters import TEXT
from ferrum.cli.common.places import top_of
from ferrum.cli.common.progress import ProgressLine
from ferrum.cli.common.session import Session, cancel_on_signals, with_session
from ferrum.cli.common.tables import table
from ferrum.client import Ferrum, InvalidArgumentError, to_json
from ferrum.services.experiments import suites

DEFAULT = "ferrum-suite.jsonl"


@click.group("suite")
def command() -> None:
    """Make and read suites of tasks."""


@command.command("from-git")
@click.option(
    "--last", type=click.IntRange(1, 2000), metavar="N", help="How many commits.  [default: 50]"
)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help=f"The file to write.  [default: {DEFAULT}]",
)
@click.option("--force", is_flag=True, help="Replace a file that is there.")
@root_option
@json_option
@with_session
async def from_git(
    session: Session,
    last: int | None,
    output: Path | None,
    force: bool,
    root: str | None,
    as_json: bool,
) -> int:
    """Make tasks of this repository's commits: the message is the task, and the tests are given.

    Each commit is tried in the sandbox, and is kept if it takes its tests from red to green. Exits
    1 if none is.
    """
    top = top_of(root or ".")
    output = output or top / DEFAULT
    if output.exists() and not force:
        raise InvalidArgumentError(f"{output} is there already; --force replaces it")
    if output.is_dir() or not output.parent.is_dir():
        raise InvalidArgumentError(f"{output} must be a file in a folder that exists")
    cancel_on_signals()
    kept: list[Exercise] = []
    left_out: dict[str, str] = {}
    try:
        async with session.host() as host:
            client = Ferrum(host, session.context_in([top])).experiments
            with ProgressLine("trying commits") as progress:
                async with aclosing(client.make_suite(last=last)) as commits:
                    async for one in commits:
                        progress.say([f"{one.commit[:60]}: {one.reason[:200] or 'kept'}"])
                        progress.follow(one.progress)
                        if one.HasField("exercise"):
                            kept.append(one.exercise)
                        if one.reason:
                            left_out[one.commit] = one.reason
    finally:
        if kept:
            write_file(output, _jsonl(kept))
    if as_json:
        print_json({"file": str(output), "tasks": [one.id for one in kept], "left_out": left_out})
    else:
        where = f", in {output}" if kept else ""
        say([f"{len(kept)} of {len(kept) + len(left_out)} commits made a task{where}."])
    return int(not kept)


@command.command("show")
@click.argument("suite", type=TEXT, default=DEFAULT)
@click.option("--jsonl", "as_jsonl", is_flag=True, help="Print it as a suite's file.")
@json_option
@with_session
async def show_(session: Session, suite: str, as_jsonl: bool, as_json: bool) -> None:
    """Count the tasks of SUITE, which is a file or `conventions`."""
    if as_jsonl and as_json:
        raise InvalidArgumentError("choose one of --jsonl and --json")
    exercises = exercises_of(suite, top_of("."))
    if as_jsonl:
        click.echo(_jsonl(exercises), nl=False)
        return
    counts = Counter((one.domain, one.role == EXERCISE_ROLE_LEARN) for one in exercises)
    domains = dict.fromkeys(domain for domain, _ in counts)
    rows = [[one or "-", str(counts[one, True]), str(counts[one, False])] for one in domains]
    lines = table(["Domain", "To learn from", "Probes"], rows, 1)
    show(pb.GetSuiteResponse(exercises=exercises), as_json, lines)


def exercises_of(suite: str, repository: Path) -> list[Exercise]:
    """A person may name a file anywhere, so it is read here and not by the server."""
    if suite.lower() == suites.BUNDLED:
        return suites.bundled()
    if suite == DEFAULT and not Path(suite).exists():
        if not (repository / DEFAULT).exists():
            raise InvalidArgumentError(
                "name a suite, such as `conventions`, or make one with `ferrum eval suite from-git`"
            )
        return suites.read(repository / DEFAULT)
    return suites.read(Path(suite).expanduser())


def _jsonl(exercises: Iterable[Exercise]) -> str:
    rows = (
        {field.name: shown[field.name] for field, _ in one.ListFields()}
        for one in exercises
        for shown in [to_json(one)]
    )
    return "".join(f"{json.dumps(row)}\n" for row in rows)
