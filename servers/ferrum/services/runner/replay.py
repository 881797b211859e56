"""What a replay runs: the job's request, on its snapshot and today's version of the rest."""

import os
import shutil
import stat
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.client import CallContext, NotFoundError, PreconditionError
from ferrum.client.context import OPERATOR
from ferrum.core.settings import STRONGER_SANDBOXES
from ferrum.core.text import printable
from ferrum.services.runner.limits import GIB
from ferrum.services.runner.snapshots import Snapshots
from ferrum.services.runner.view import Site, View
from ferrum.services.runner.walking import is_ordinary, walk

_MAX_LENT_BYTES = 1 * GIB
_MAX_LENT_FILES = 50_000
_NAMED = 10


def request_of(job: pb.JobRecord) -> pb.RunCommandRequest:
    """The request that repeats a job, and changes nothing. Raises PreconditionError."""
    is_running = job.result.status == pb.JOB_STATUS_RUNNING
    if reason := "it is still running" if is_running else job.not_replayable:
        raise PreconditionError(f"{job.job_id} can't be replayed: {reason}")
    request = pb.RunCommandRequest()
    request.CopyFrom(job.request)
    request.apply_changes, request.job_id = False, ""
    if job.result.isolation in STRONGER_SANDBOXES:
        request.isolation = job.result.isolation
    return request


def setting_of(
    job: pb.JobRecord, context: CallContext, *, ran_here: bool
) -> tuple[Site, CallContext]:
    """Where a job's replay runs, and the caller's context as it is there."""
    folders = (job.site.workspace, job.site.checkout, job.site.top)
    site = Site(*(Path(os.fsdecode(folder)) for folder in folders))
    if job.site.stands_for:
        submitted_in = Path(os.fsdecode(job.site.stands_for))
        # Another node's folders mean nothing here, where that one may have git and a toolchain.
        if not ran_here and (OPERATOR in context.scopes or context.reaches(submitted_in)):
            checkout = submitted_in / site.checkout.relative_to(site.top)
            site = Site(site.workspace, checkout, submitted_in)
        elif not ran_here:
            site = Site(site.workspace, site.workspace, site.workspace)
        context = replace(context, stands_for=submitted_in)
    # No program of the job's own folders may run outside the sandbox.
    return site, replace(context, origin=site.top)


def restore(job: pb.JobRecord, snapshots: Snapshots, tree: Path) -> list[str]:
    """Fill the empty folder `tree`. Returns the paths that the snapshot left out."""
    try:
        return list(snapshots.restore(job.input_digest, tree).left_out)
    except NotFoundError as error:
        raise PreconditionError(f"{job.job_id} can't be replayed: {error}") from None


def lend(left_out: list[str], site: Site, view: View) -> list[str]:
    """Copy ignored files, which a job sees though no snapshot holds them. Returns notes on that."""
    lent, missing, room = [], [], _MAX_LENT_BYTES
    for path in sorted(left_out):
        entries = _entries(site.workspace, path.rstrip("/"), view)
        size = sum(found.st_size for found in entries.values())
        if not entries or size > room or len(entries) > _MAX_LENT_FILES:
            missing.append(path)
            continue
        room -= size
        lent.append(path)
        for name, found in entries.items():
            with suppress(FileNotFoundError, FileExistsError, PermissionError):
                if stat.S_ISDIR(found.st_mode):
                    (view.workspace / name).mkdir()
                else:
                    shutil.copy2(
                        site.workspace / name, view.workspace / name, follow_symlinks=False
                    )
    notes = {"taken as they are now": lent, "left out, being gone or too large": missing}
    return [
        f"not in the snapshot, and {fate}: {_listed(paths)}"
        for fate, paths in notes.items()
        if paths
    ]


def _entries(workspace: Path, path: str, view: View) -> dict[str, os.stat_result]:
    place = workspace / path
    # A folder on the way may since have become a link to somewhere private.
    if os.path.realpath(place.parent) != str(place.parent) or not os.path.lexists(place):
        return {}
    entries = {path: place.lstat()}
    if stat.S_ISDIR(entries[path].st_mode):
        entries |= islice(walk(workspace, view.leaves_out, start=path), _MAX_LENT_FILES)
    return {name: found for name, found in entries.items() if is_ordinary(found)}


def _listed(paths: list[str]) -> str:
    more = f" and {len(paths) - _NAMED} more" if len(paths) > _NAMED else ""
    return ", ".join(map(printable, paths[:_NAMED])) + more
