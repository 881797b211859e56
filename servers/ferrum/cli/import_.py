"""`ferrum import`."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import click
import platformdirs

from ferrum.api.learning.v1 import learning_pb2 as pb
from ferrum.api.learning.v1.lessons_pb2 import STATUS_RUNNING
from ferrum.cli.common.embeddings import finishing_download
from ferrum.cli.common.formats import count
from ferrum.cli.common.options import complete_folder, json_option
from ferrum.cli.common.output import show
from ferrum.cli.common.parameters import TEXT
from ferrum.cli.common.places import here, top_of
from ferrum.cli.common.progress import PATIENCE_SECONDS, ProgressLine
from ferrum.cli.common.session import Session, with_session
from ferrum.client import Ferrum, NotFoundError, to_json

_MOST_LISTED = 10_000
_LISTED_AS_TEXT = 40


@click.command("import")
@click.argument("sources", metavar="PATH|claude-code|codex|mini...", nargs=-1, required=True)
@click.option(
    "--project",
    metavar="DIR",
    shell_complete=complete_folder,
    help="Leave out what was worked outside this folder's repository.",
)
@click.option("--dry-run", is_flag=True, help="Show what would be stored, and store nothing.")
@click.option("--domain", type=TEXT, default="", help="The kind of task, to note on each episode.")
@click.option(
    "-n",
    "--namespace",
    type=TEXT,
    default="",
    metavar="NAME",
    help="Put all in a shared namespace.",
)
@json_option
@with_session
@finishing_download
async def command(
    session: Session,
    sources: tuple[str, ...],
    project: str | None,
    dry_run: bool,
    domain: str,
    namespace: str,
    as_json: bool,
) -> int:
    """Turn the traces of coding agents into episodes, without their secrets.

    A PATH is a file or a folder, of Claude Code, Codex, mini-swe-agent, SWE-agent, the OpenAI
    Agents SDK or ATIF. An agent's name stands for the folder in which it keeps its sessions. Each
    episode goes to the repository that it was worked in, or else to this one. Exits 1 if a file
    couldn't be read, or there was no trace.
    """
    paths = [TEXT(path) for source in sources for path in _paths(source, session.environ)]
    top = "" if project is None else TEXT(str(top_of(project)))
    roots, workspace = ([top], "") if top else here()
    context = replace(session.operator(roots), patience=PATIENCE_SECONDS)
    async with session.host() as host:
        learning = Ferrum(host, context).learning
        state: pb.ImportTracesResponse | pb.WaitImportResponse = await learning.import_traces(
            paths=paths,
            project=top,
            dry_run=dry_run,
            limit=_MOST_LISTED if as_json else _LISTED_AS_TEXT,
            domain=domain,
            namespace=namespace,
            workspace=workspace,
        )
        with ProgressLine("looking for traces") as progress:
            while state.status == STATUS_RUNNING:
                progress.update(
                    f"read {state.progress.done:,.0f} of {state.progress.total:,.0f} files"
                )
                state = await learning.wait_import(id=state.id)
    report = state.report
    show(report, as_json, _lines(report, dry_run))
    return int(report.failed > 0 or not report.episodes)


def _paths(source: str, environ: Mapping[str, str]) -> list[str]:
    def folder(variable: str, usual: Path) -> Path:
        return Path(environ.get(variable) or usual).expanduser().absolute()

    match source.lower():
        case "claude-code" | "claude":
            usual = [folder("CLAUDE_CONFIG_DIR", Path.home() / ".claude") / "projects"]
        case "codex":
            codex = folder("CODEX_HOME", Path.home() / ".codex")
            usual = [codex / "sessions", codex / "archived_sessions"]
        case "mini" | "mini-swe-agent":
            mini = folder(
                "MSWEA_GLOBAL_CONFIG_DIR", platformdirs.user_config_path("mini-swe-agent")
            )
            usual = [mini / "last_mini_run.traj.json"]
        case "":
            raise click.BadParameter("a path is empty")
        case _:
            return [os.path.join(os.getcwd(), os.path.expanduser(source))]
    if found := [str(path) for path in usual if path.exists()]:
        return found
    raise NotFoundError(f"{source} has kept nothing at {usual[0]}; give the path of its traces")


def _lines(report: pb.Report, dry_run: bool) -> Iterator[str]:
    for episode in map(to_json, report.episodes):
        yield (
            "{id}  {change:8}  {outcome:7}  {tool_calls:4} calls  {failed_calls:3} failed  "
            "{task:.50}".format_map(episode)
        )
    if more := report.added + report.replaced + report.known - len(report.episodes):
        yield f"... and {more:,} more; --json lists them"
    yield from (f"{problem.path}: {problem.cause}" for problem in report.problems)
    done = "Would add" if dry_run else "Added"
    yield (
        f"{done} {count(report.added, 'episode')}; {report.replaced:,} had grown, "
        f"and {report.known:,} were known."
    )
    if not all(episode.repository for episode in report.episodes):
        yield "Those whose repository isn't on this machine go with the memories that you use here."
    if report.skipped:
        unreadable = report.skipped_rows.get("unreadable", 0)
        yield f"Skipped {count(report.skipped, 'row')}, of which {unreadable:,} were unreadable."
    if report.other_files:
        yield f"Passed over {count(report.other_files, 'file')} with no trace to import."
    if report.failed:
        yield f"Couldn't read {count(report.failed, 'file')}."
    if report.added and not dry_run:
        yield "To learn from them: ferrum dream"
