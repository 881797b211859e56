"""Jobs on the terminal."""

import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC

import click

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.client.fields import enum_names
from ferrum.services.runner.limits import readable_size

_SHOWN_CHANGES = 20
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(lines: Iterable[str], err: bool = False) -> None:
    """A command, a file's name or an output could hold escape codes, so none gets through."""
    for line in lines:
        click.echo(_CONTROLS.sub(lambda found: ascii(found[0])[1:-1], line), err=err)


def show_progress(line: str) -> None:
    """On a terminal, in the place of the last such line."""
    if sys.stderr.isatty():
        click.echo("\r\x1b[K" + "".join(filter(str.isprintable, line))[:78], err=True, nl=False)


def status(value: int) -> str:
    return enum_names(pb.JobStatus.DESCRIPTOR)[value].replace("_", " ")


def ending(result: pb.RunCommandResponse) -> list[str]:
    where = f" after {result.seconds:g} s in {result.isolation}" if result.isolation else ""
    lines = [f"{result.job_id}: {_outcome(result)}{where}"]
    if result.message:
        lines.append(
            result.message.replace("set apply_changes", "give --apply").replace(
                "timeout_seconds", "--timeout"
            )
        )
    for change in result.changes[:_SHOWN_CHANGES]:
        kind = enum_names(pb.ChangeKind.DESCRIPTOR)[change.kind]
        lines.append(f"  {kind:9}{change.path}" + (f": {change.refusal}" if change.refusal else ""))
    if more := len(result.changes[_SHOWN_CHANGES:]) + result.changes_omitted:
        lines.append(f"  and {more:,} more")
    for artifact in result.artifacts[:_SHOWN_CHANGES]:
        size = readable_size(artifact.size) + ", too large to keep" * artifact.too_large
        lines.append(f"  artifact {artifact.path} ({size})")
    return lines


def table(jobs: Sequence[pb.JobSummary], with_folders: bool) -> list[str]:
    rows = [
        [
            job.job_id,
            _time(job),
            _outcome(job),
            f"{job.seconds:.1f} s",
            *[job.checkout] * with_folders,
            job.command.replace("\n", "\\n")[:80]
            + (f"  [{job.evidence_for}]" if job.evidence_for else ""),
        ]
        for job in jobs
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def record(job: pb.JobRecord) -> list[str]:
    facts = {
        "Command": shlex.join(job.request.argv),
        "Folder": job.checkout,
        "Started": f"{_time(job)} by {job.principal}",
        "Run": job.run_id,
        "Evidence for": job.evidence_for,
        "Replay of": job.replay_of,
        "Rule": job.result.rule,
        "Not stopped": "; ".join(job.result.isolation_gaps),
        "Snapshot": job.input_digest,
        "Toolchain": job.toolchain_fingerprint,
        "No replay": job.not_replayable,
    }
    lines = [*ending(job.result), "", *(f"{name:13}{fact}" for name, fact in facts.items() if fact)]
    for name, text in (("Output", job.result.stdout), ("Errors", job.result.stderr)):
        if text:
            lines += ["", f"{name}:", *text.splitlines()]
    return lines


def comparison(compared: pb.ReplayJobResponse) -> list[str]:
    if compared.matches:
        verdict = "matches" + (
            ", to the byte" if compared.byte_identical else ", though not to the byte"
        )
    else:
        verdict = "differs"
    return [
        f"The replay {compared.replay_id} {verdict}.",
        *(f"  {difference}" for difference in compared.differences),
        *(f"Note: {note}" for note in compared.notes),
    ]


def collection(collected: pb.CollectJobsResponse) -> str:
    return (
        f"Records dropped: {collected.records_dropped:,}. "
        f"Freed: {readable_size(collected.freed_bytes)}. "
        f"Still stored: {readable_size(collected.stored_bytes)}. "
        f"Jobs kept as evidence: {collected.evidence_kept:,}."
    )


def _time(job: pb.JobRecord | pb.JobSummary) -> str:
    return f"{job.started_at.ToDatetime(UTC).astimezone():%Y-%m-%d %H:%M}"


def _outcome(job: pb.RunCommandResponse | pb.JobSummary) -> str:
    return f"exit {job.exit_code}" if job.status == pb.JOB_STATUS_EXITED else status(job.status)
