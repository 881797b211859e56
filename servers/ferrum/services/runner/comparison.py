"""A job beside its replay."""

from collections.abc import Iterator, Mapping
from itertools import islice, zip_longest

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.client.fields import enum_names
from ferrum.services.runner.masking import masked
from ferrum.services.runner.outcomes import outcomes_of

_SHOWN = 5
_SHOWN_CHARACTERS = 200


def compare(job: pb.JobRecord, replay: pb.JobRecord) -> pb.ReplayJobResponse:
    old, new = job.digests, replay.digests
    exits = [] if _exit(job) == _exit(replay) else [f"it was {_exit(job)}, and is {_exit(replay)}"]
    changes = list(islice(_changes(old, new), _SHOWN))
    output = list(islice(_output(job, replay), _SHOWN))
    same_bytes = (old.stdout, old.stderr, old.changes) == (new.stdout, new.stderr, new.changes)
    return pb.ReplayJobResponse(
        job_id=job.job_id,
        replay_id=replay.job_id,
        status=replay.result.status,
        matches=not (exits or changes or output),
        exit_matches=not exits,
        changes_match=not changes,
        output_matches=not output,
        byte_identical=same_bytes and not exits,
        differences=[*exits, *changes, *output],
        notes=[*replay.notes, *_surroundings(job, replay)],
    )


def _exit(record: pb.JobRecord) -> str:
    result = record.result
    if result.status == pb.JOB_STATUS_EXITED:
        return f"exit code {result.exit_code}"
    status = enum_names(pb.JobStatus.DESCRIPTOR)[result.status]
    detail = result.rule or result.signal
    return f"{status} ({detail})" if detail else status


def _changes(old: pb.ResultDigests, new: pb.ResultDigests) -> Iterator[str]:
    if old.compared_changes == new.compared_changes:
        return
    paths = _differing(old.paths, new.paths)
    for path in paths:
        if path in old.paths and path in new.paths:
            yield f"{path} was changed in another way"
        else:
            yield f"only the {'job' if path in old.paths else 'replay'} changed {path}"
    if not paths:
        yield "the changes differ, past the first 1,000 paths"


def _output(job: pb.JobRecord, replay: pb.JobRecord) -> Iterator[str]:
    if job.request.reports_tests:
        old, new = outcomes_of(job.result), outcomes_of(replay.result)
        for test in _differing(old, new):
            yield f"{test}: it was {old.get(test, 'not run')}, and is {new.get(test, 'not run')}"
        # A run that reported no test has only its output to go by.
        if old or new:
            return
    if job.digests.masked_output != replay.digests.masked_output:
        lines = [*_lines("stdout", job, replay), *_lines("stderr", job, replay)]
        yield from lines or ["the output differs in a part that was dropped"]


def _lines(stream: str, job: pb.JobRecord, replay: pb.JobRecord) -> Iterator[str]:
    trees = {job.checkout, job.site.workspace.decode(errors="replace")}
    old, new = (masked(getattr(r.result, stream), trees).splitlines(True) for r in (job, replay))
    for number, (was, now) in enumerate(zip_longest(old, new, fillvalue=""), start=1):
        if was != now:
            was, now = was[:_SHOWN_CHARACTERS], now[:_SHOWN_CHARACTERS]
            yield f"line {number} of {stream} was {was!r}, and is {now!r}"
            return


def _surroundings(job: pb.JobRecord, replay: pb.JobRecord) -> list[str]:
    parts = _differing(job.toolchain, replay.toolchain) if replay.toolchain else []
    return [f"changed since the job ran: {', '.join(parts)}"] if parts else []


def _differing(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    return sorted(key for key in {*old, *new} if old.get(key) != new.get(key))
