"""Digests of what a job did, by which a replay is compared with it."""

import hashlib
import os
import stat
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.core.text import printable
from ferrum.services.runner.changes import Change
from ferrum.services.runner.masking import masked
from ferrum.services.runner.output import Output

_MAX_NAMED_PATHS = 1000


def result_digests(
    streams: Sequence[Output],
    changes: Iterable[Change],
    layer: Path,
    *,
    trees: Collection[str],
    reports: Collection[str],
) -> pb.ResultDigests:
    """`reports` are the paths of a test job's reports, which hold durations."""
    states = {change.path: _state(change, layer / change.path, trees) for change in changes}
    compared = {path: state for path, state in states.items() if printable(path) not in reports}
    stdout, stderr = streams
    return pb.ResultDigests(
        stdout=stdout.digest.hexdigest(),
        stderr=stderr.digest.hexdigest(),
        masked_output=_digest([_masked(stream, trees) for stream in streams]),
        changes=_digest(sorted(states.items())),
        compared_changes=_digest(sorted(compared.items())),
        paths={
            printable(p): _digest(compared[p])[:16] for p in sorted(compared)[:_MAX_NAMED_PATHS]
        },
    )


def _state(change: Change, file: Path, trees: Collection[str]) -> str:
    if change.kind == pb.CHANGE_KIND_DELETED:
        return "deleted"
    mode = file.lstat().st_mode
    if stat.S_ISDIR(mode):
        return f"folder {change.mode:o}"
    if stat.S_ISLNK(mode):
        return f"link {masked(os.readlink(file), trees)}"
    try:
        with file.open("rb") as opened:
            return f"{mode:o} {hashlib.file_digest(opened, 'sha256').hexdigest()}"
    except PermissionError:
        return f"{mode:o} {file.lstat().st_size} bytes"


def _masked(stream: Output, trees: Collection[str]) -> str:
    if stream.whole is None:
        return stream.digest.hexdigest()
    return masked(stream.whole.decode(errors="surrogateescape"), trees)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()
