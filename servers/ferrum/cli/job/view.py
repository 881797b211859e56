"""Jobs on the terminal."""

import shlex
from collections.abc import Iterator, Sequence

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.cli.common.formats import when
from ferrum.cli.common.tables import table
from ferrum.client.fields import enum_names
from ferrum.services.runner.limits import readable_size

_SHOWN_CHANGES = 20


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
        size = readable_size(artifact.size) + (", too large to keep" if artifact.too_large else "")
        lines.append(f"  artifact {artifact.path} ({size})")
    return lines


def listing(jobs: Sequence[pb.JobSummary], with_folders: bool) -> Iterator[str]:
    header = ["ID", "Started", "Outcome", "Time", "Folder", "Command"]
    rows = [
        [
            job.job_id,
            when(job.started_at),
            _outcome(job),
            f"{job.seconds:.1f} s",
            job.checkout,
            job.command[:80] + (f"  [{', '.join(job.evidence_for)}]" if job.evidence_for else ""),
        ]
        for job in jobs
    ]
    if not with_folders:
        folder = header.index("Folder")
        for row in (header, *rows):
            del row[folder]
    return table(header, rows, len(header))


def record(job: pb.JobRecord) -> list[str]:
    facts = {
        "Command": shlex.join(job.request.argv),
        "Folder": job.checkout,
        "Started": f"{when(job.started_at)} by {job.principal}",
        "Run": job.run_id,
        "Evidence for": ", ".join(job.evidence_for),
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


def _outcome(job: pb.RunCommandResponse | pb.JobSummary) -> str:
    return f"exit {job.exit_code}" if job.status == pb.JOB_STATUS_EXITED else status(job.status)
