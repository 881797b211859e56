"""Files that travel with a job: inputs laid over its tree, and artifacts taken from it."""

import os
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.client.errors import InvalidArgumentError
from ferrum.core.text import printable
from ferrum.core.trees import remove_tree
from ferrum.services.runner.changes import Change
from ferrum.services.runner.limits import Limits
from ferrum.services.runner.view import View
from ferrum.services.runner.walking import Entries

_MAX_ARTIFACTS = 5000


def place_inputs(inputs: Mapping[str, bytes], layer: Path, view: View) -> set[str]:
    """Write the inputs in place of whatever is in their way. Returns the paths that they took."""
    taken: set[str] = set()
    for name, content in inputs.items():
        path = _relative(name, "inputs")
        steps = [*reversed(path.parents[:-1]), path]
        if any(view.leaves_out(str(step)) for step in steps):
            raise InvalidArgumentError(
                f"{name!r} in `inputs` is inside .git, a cache or a toolchain; put it elsewhere",
                field="inputs",
            )
        for step in steps:
            place = layer / step
            if place.is_symlink() or place.is_file():
                place.unlink()
            if step != path:
                place.mkdir(exist_ok=True)
            elif place.exists():
                remove_tree(place)
        (layer / path).write_bytes(content)
        taken.update(map(str, steps))
    return taken


def without_inputs(changes: list[Change], taken: set[str]) -> list[Change]:
    """The changes that are the job's own, with the folders that those need."""
    own = [change for change in changes if change.path not in taken]
    if len(own) == len(changes):
        return own
    needed = {str(folder) for change in own for folder in PurePosixPath(change.path).parents}
    return [change for change in changes if change.path not in taken or change.path in needed]


def parse_patterns(patterns: Sequence[str]) -> list[tuple[str, ...]]:
    return [_relative(pattern, "artifacts").parts for pattern in patterns]


def take_artifacts(
    patterns: list[tuple[str, ...]], layer: Path, written: Entries, limits: Limits
) -> list[pb.Artifact]:
    artifacts: list[pb.Artifact] = []
    room, room_for_text = limits.artifacts, limits.output
    for path, found in sorted(written.items()):
        parts = tuple(path.split("/"))
        if not stat.S_ISREG(found.st_mode) or not any(_matches(one, parts) for one in patterns):
            continue
        if len(artifacts) == _MAX_ARTIFACTS:
            return [*artifacts, pb.Artifact(path=printable(path), too_large=True)]
        artifact = pb.Artifact(
            path=printable(path), size=found.st_size, too_large=found.st_size > room
        )
        if not artifact.too_large:
            room -= found.st_size
            with suppress(PermissionError, UnicodeDecodeError):
                artifact.content = (layer / path).read_bytes()
                if found.st_size <= room_for_text:
                    artifact.text = artifact.content.decode()
                    room_for_text -= found.st_size
        artifacts.append(artifact)
    return artifacts


def _matches(pattern: tuple[str, ...], parts: tuple[str, ...]) -> bool:
    """Whether a glob matches a path; `**` stands for any number of folders."""
    reached = {0}
    for step in pattern:
        if step == "**":
            reached = set(range(min(reached), len(parts) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(parts) and fnmatchcase(parts[at], step)}
        if not reached:
            return False
    return len(parts) in reached


def _relative(name: str, field: str) -> PurePosixPath:
    path = PurePosixPath(name)
    if os.path.isabs(name) or not path.parts or ".." in path.parts:
        raise InvalidArgumentError(
            f"{name!r} in `{field}` isn't inside the workspace; use a relative path without `..`",
            field=field,
        )
    return path
