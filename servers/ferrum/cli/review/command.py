"""`ferrum review`."""

import json
import os
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from ferrum.api.review.v1 import review_pb2 as pb
from ferrum.cli.common.formats import count
from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.models import model_name
from ferrum.cli.common.options import json_option
from ferrum.cli.common.output import write_file
from ferrum.cli.common.progress import PATIENCE_SECONDS, ProgressLine
from ferrum.cli.common.session import Session, cancel_on_signals, fields_of, with_session
from ferrum.cli.review import view
from ferrum.client import Ferrum, NotFoundError, to_json
from ferrum.engines.ignoring import repository_top
from ferrum.services.review import baseline as baselines
from ferrum.services.review.reports import markdown, sarif

_SEVERITIES = click.Choice(["info", "low", "medium", "high", "critical"], case_sensitive=False)
_PAGE = 1000


@click.command("review")
@click.argument("paths", nargs=-1, type=click.Path(), metavar="[PATH]...")
@click.option("--base", metavar="REF", help="Only what has changed since this commit or branch.")
@click.option("--severity", type=_SEVERITIES, help="The least severe to show.  [default: low]")
@click.option("--fail-on", type=_SEVERITIES, help="Exit 1 if a finding is at least this severe.")
@click.option("--only", multiple=True, metavar="RULE", help="Only this rule or category.")
@click.option("--skip", multiple=True, metavar="RULE", help="Not this rule or category.")
@click.option(
    "--baseline",
    metavar="FILE",
    help=f"Leave out the findings in FILE.  [default: {baselines.FILE_NAME}]",
)
@click.option("--no-baseline", is_flag=True, help="Show the baseline's findings too.")
@click.option("--write-baseline", is_flag=True, help="Accept all findings, as the new baseline.")
@click.option(
    "--explain",
    type=click.IntRange(1, 50),
    metavar="N",
    help="Have a model explain the N most severe findings.",
)
@click.option("--model", metavar="NAME", help="That model.  [default: the one for reflection]")
@click.option("--budget", metavar="USD", help="The most that the model may cost.")
@click.option("--sarif", "sarif_file", metavar="FILE", help="Also write SARIF 2.1.0 to FILE.")
@click.option("--markdown", "markdown_file", metavar="FILE", help="Also write Markdown to FILE.")
@click.option(
    "--pr", type=click.IntRange(1), metavar="N", help="Only what this pull request changes."
)
@click.option("--post", is_flag=True, help="Post the findings on --pr, with GITHUB_TOKEN.")
@click.option("--repo", metavar="OWNER/NAME", help="Where --pr is.  [default: that of origin]")
@click.option("--rules", is_flag=True, help="List the rules, or explain those of --only.")
@json_option
@with_session
async def command(session: Session, paths: tuple[str, ...], as_json: bool, **options: Any) -> int:
    """Review Java for security flaws, likely bugs and smells.

    Each PATH is a file or a folder; the default is the working folder. It needs no build and no
    model. A FILE of - is standard output.

    Exits 0, or with --fail-on, 1 if there is a finding that severe.
    """
    if options["rules"]:
        return await _list_rules(session, options["only"], as_json)
    outputs = {"sarif": options["sarif_file"], "markdown": options["markdown_file"]}
    _refuse_conflicts(options, [*outputs.values()].count("-") + int(as_json))
    chosen = [_existing(path) for path in paths] or [session.working_folder()]
    folder = _workspace(chosen)
    request, context = _request(chosen, options), session.context([folder])
    file = Path(os.path.abspath(options["baseline"] or folder / baselines.FILE_NAME))
    kept = baselines.outside(folder, file, chosen) if options["write_baseline"] else []
    cancel_on_signals()
    async with AsyncExitStack() as stack:
        host = await stack.enter_async_context(session.host())
        pull = None
        if options["pr"]:
            from ferrum.cli.review.github import Pull

            pull = await Pull.open(stack, session, context, options["repo"], options["pr"])
            request.base = request.base or await pull.base()
        review = await _review(Ferrum(host, replace(context, patience=PATIENCE_SECONDS)), request)
        if options["write_baseline"]:
            _write(str(file), baselines.document(review.findings, kept))
            review = _accepted(review, file)
        if outputs["sarif"]:
            _write(outputs["sarif"], json.dumps(sarif.log(review), indent=1))
        if outputs["markdown"]:
            _write(outputs["markdown"], markdown.report(review))
        if not as_json and "-" not in outputs.values():
            click.echo(view.text(review, repository_top(folder) or folder))
        posted = await pull.post(review, annotate=not as_json) if pull and options["post"] else None
    if as_json:
        print_json(to_json(review) | ({"posted": asdict(posted)} if posted else {}))
    worst = max((finding.severity for finding in review.findings), default=0)
    return int(bool(options["fail_on"]) and worst >= _severity(options["fail_on"]))


def _refuse_conflicts(options: dict[str, Any], printed: int) -> None:
    if printed > 1:
        raise click.UsageError("only one form of the report can take standard output")
    if (options["post"] or options["repo"]) and not options["pr"]:
        raise click.UsageError("--post and --repo need --pr, the pull request's number")
    if (options["model"] or options["budget"]) and not options["explain"]:
        raise click.UsageError("--model and --budget need --explain N")
    if options["write_baseline"] and any(options[one] for one in ("base", "pr", "only", "skip")):
        raise click.UsageError(
            "a baseline has all findings, so leave out --base, --pr, --only, --skip"
        )
    for name in filter(None, (options["sarif_file"], options["markdown_file"])):
        if name.lower().endswith(".java"):
            raise click.UsageError(f"a report would overwrite {name}; name a file for it first")
        if os.path.isdir(name) or not Path(name).parent.is_dir():
            raise click.UsageError(f"can't write {name}: it is a folder, or its folder is missing")


def _existing(name: str) -> Path:
    if not os.path.exists(path := os.path.realpath(os.path.expanduser(name))):
        raise NotFoundError(f"{name} does not exist")
    return Path(path)


def _workspace(chosen: Sequence[Path]) -> Path:
    common = Path(os.path.commonpath([one if one.is_dir() else one.parent for one in chosen]))
    return repository_top(common) or common


def _request(chosen: Sequence[Path], options: dict[str, Any]) -> pb.ReviewCodeRequest:
    writes, named = options["write_baseline"], options["baseline"]
    # What fails the run must be shown, even if it is below the usual severity.
    least = _severity(options["severity"] or "low")
    return pb.ReviewCodeRequest(
        paths=map(str, chosen),
        severity=min(least, _severity(options["fail_on"] or "critical")),
        baseline=os.path.abspath(named) if named and not writes else "",
        no_baseline=options["no_baseline"] or writes,
        limit=_PAGE,
        model=model_name(options["model"] or ""),
        **{name: options[name] for name in ("base", "only", "skip", "explain", "budget")},
    )


def _severity(name: str) -> pb.Severity.ValueType:
    return pb.Severity.Value(f"SEVERITY_{name.upper()}")


async def _review(ferrum: Ferrum, request: pb.ReviewCodeRequest) -> pb.ReviewCodeResponse:
    with ProgressLine("reviewing") as progress:
        review = await ferrum.review.review_code(**fields_of(request))
        while review.status == pb.STATUS_RUNNING:
            progress.update(review.summary.partition(";")[0])
            review = await ferrum.review.review_code(id=review.id, limit=_PAGE)
    while len(review.findings) < review.total:
        more = await ferrum.review.review_code(
            id=review.id, offset=len(review.findings), limit=_PAGE
        )
        review.findings.extend(more.findings)
        review.rules.extend([rule for rule in more.rules if rule not in review.rules])
    return review


def _accepted(review: pb.ReviewCodeResponse, file: Path) -> pb.ReviewCodeResponse:
    review.baselined, review.total = review.total, 0
    review.summary = f"Accepted {count(review.baselined, 'finding')} in the baseline {file}."
    del review.findings[:], review.rules[:]
    return review


def _write(name: str, content: str) -> None:
    if name == "-":
        click.echo(content.rstrip("\n").encode())
    else:
        write_file(Path(name), content)


async def _list_rules(session: Session, ids: Sequence[str], as_json: bool) -> int:
    async with session.host() as host:
        listed = await Ferrum(host, session.context_in(())).review.list_rules(ids=ids)
    if as_json:
        print_json(to_json(listed))
    else:
        click.echo(view.rules(listed.rules))
    return 0
