"""A job's changes: finding them, and carrying them to the workspace when asked."""

import os
import secrets
import shutil
import stat
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.core.text import printable
from ferrum.services.runner.view import CACHES, View
from ferrum.services.runner.walking import Entries, signature, walk

_MAX_LISTED = 200
_CHUNK_BYTES = 1024 * 1024
_STAYS = "its folder holds a .git or a toolchain, which a job can't remove"

# Otherwise one job could turn a folder into a link between another's check and its write.
_applying = threading.Lock()


@dataclass
class Change:
    path: str
    kind: "pb.ChangeKind.ValueType"
    is_folder: bool
    mode: int = 0
    """The permissions that the job left it with."""
    applied: bool = False
    refusal: str | None = None


def find_changes(
    workspace: Path, layer: Path, written: Entries, removed: Iterable[str]
) -> list[Change]:
    """The differences: removals first, inside out, and then the rest, outside in."""
    gone = {path: _status(workspace, path) for path in sorted(removed, reverse=True)}
    changes = [Change(path, pb.CHANGE_KIND_DELETED, _is_folder(old)) for path, old in gone.items()]
    # Where letter case doesn't count, a name that was only respelled finds the file that is to go.
    going = {(path.casefold(), old.st_ino) for path, old in gone.items() if old}
    for path, new in sorted(written.items()):
        old = _status(workspace, path)
        if old is None or (path.casefold(), old.st_ino) in going:
            changes.append(Change(path, pb.CHANGE_KIND_ADDED, _is_folder(new), new.st_mode & 0o777))
        elif _differs(workspace / path, old, layer / path, new):
            changes.append(
                Change(path, pb.CHANGE_KIND_MODIFIED, _is_folder(new), new.st_mode & 0o777)
            )
    return changes


def listed(changes: list[Change]) -> tuple[list[pb.Change], int]:
    """The changes to show, and how many more there are. A folder is implied by what is in it."""
    parents = {os.path.dirname(change.path) for change in changes}
    shown = [one for one in changes if one.refusal or not (one.is_folder and one.path in parents)]
    shown.sort(key=lambda change: (change.refusal is None, change.path))
    messages = [
        pb.Change(
            path=printable(f"{change.path}/" if change.is_folder else change.path),
            kind=change.kind,
            applied=change.applied,
            refusal=change.refusal,
        )
        for change in shown[:_MAX_LISTED]
    ]
    return messages, len(shown) - len(messages)


class Baseline:
    """The workspace as it was before a job, so that nobody's work meanwhile is overwritten."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._before = {
            path: signature(found) for path, found in walk(view.workspace, view.leaves_out)
        }

    def apply(self, changes: list[Change], layer: Path, seen_at: Path) -> None:
        """Carry each change over from `layer`, or note on it why not."""
        with _applying:
            staying = self._folders_that_stay(changes)
            unwritten: dict[int, list[str]] = {}
            for change in _in_safe_order(changes):
                is_removal = change.kind == pb.CHANGE_KIND_DELETED
                if is_removal and f"{change.path}/".startswith(staying):
                    change.refusal = _STAYS
                elif is_removal and (moved := self._moved_to(change.path, layer, unwritten)):
                    change.refusal = f"it was moved to {printable(moved)}, which was refused"
                else:
                    try:
                        change.refusal = self._apply(change, layer / change.path, seen_at)
                    except OSError as error:
                        change.refusal = error.strerror
                change.applied = change.refusal is None
                if not (change.applied or is_removal or change.is_folder):
                    size = (layer / change.path).lstat().st_size
                    unwritten.setdefault(size, []).append(change.path)

    def _moved_to(self, path: str, layer: Path, unwritten: dict[int, list[str]]) -> str | None:
        """The refused file that holds what `path` holds. `unwritten` has them by their size."""
        old = self._view.workspace / path
        if was := _status(self._view.workspace, path):
            for new in unwritten.get(was.st_size, ()):
                if not _differs(old, was, layer / new, (layer / new).lstat()):
                    return new
        return None

    def _folders_that_stay(self, changes: list[Change]) -> tuple[str, ...]:
        """Removed folders that hold what no job may remove. Emptying them would only do harm."""
        gone = [c.path for c in changes if c.is_folder and c.kind == pb.CHANGE_KIND_DELETED]
        holders = {str(place.parent) for place in self._view.borrowed}
        workspace = self._view.workspace
        return tuple(
            f"{p}/" for p in gone if p in holders or os.path.lexists(workspace / p / ".git")
        )

    def _apply(self, change: Change, source: Path, seen_at: Path) -> str | None:
        workspace = self._view.workspace
        target = workspace / change.path
        if os.path.realpath(target.parent) != str(target.parent):
            return "its folder is a link"
        found = _status(workspace, change.path)
        if (found and signature(found)) != self._before.get(change.path):
            return "it changed in the workspace while the job ran"
        link = None
        if change.kind != pb.CHANGE_KIND_DELETED and source.is_symlink():
            link = source.readlink()
            if link.is_relative_to(seen_at):
                link = workspace / link.relative_to(seen_at)
            if not Path(os.path.realpath(target.parent / link)).is_relative_to(workspace):
                return "it is a link that leads out of the workspace"
            if any(map(link.is_relative_to, self._view.borrowed.values())):
                return "it stands for a part of the toolchain, which a job can't move or copy"
        if _is_folder(found):
            _remove_folder(target)
        elif found and (change.kind == pb.CHANGE_KIND_DELETED or change.is_folder):
            target.unlink()
        if change.kind == pb.CHANGE_KIND_DELETED:
            return None
        if change.is_folder:
            target.mkdir()
            target.chmod(change.mode | 0o700)
        else:
            _replace(target, source, link)
        return None


def _in_safe_order(changes: list[Change]) -> list[Change]:
    """A moved file is written before it is removed, unless its old name is in the way."""
    written = {one.path.casefold() for one in changes if one.kind != pb.CHANGE_KIND_DELETED}

    def can_wait(change: Change) -> bool:
        steps = accumulate(change.path.casefold().split("/"), "{}/{}".format)
        return change.kind == pb.CHANGE_KIND_DELETED and written.isdisjoint(steps)

    return sorted(changes, key=can_wait)


def _remove_folder(folder: Path) -> None:
    # Left behind, stale bytecode would keep a removed package importable as a namespace.
    for cache in CACHES:
        shutil.rmtree(folder / cache, ignore_errors=True)
    folder.rmdir()


def _replace(target: Path, source: Path, link: Path | None) -> None:
    draft = target.with_name(f".ferrum-{secrets.token_hex(6)}")
    try:
        if link:
            draft.symlink_to(link)
        else:
            shutil.copyfile(source, draft)
            os.chmod(draft, source.stat().st_mode & 0o777)
        # Root, working in someone else's checkout, mustn't take their files from them.
        owner = os.lstat(target if os.path.lexists(target) else target.parent)
        if os.geteuid() == 0:
            with suppress(OSError):
                os.lchown(draft, owner.st_uid, owner.st_gid)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _status(workspace: Path, path: str) -> os.stat_result | None:
    """What the workspace has at `path`, not counting what is reached through a link."""
    place = workspace / path
    try:
        return place.lstat() if os.path.realpath(place.parent) == str(place.parent) else None
    except OSError:
        return None


def _is_folder(found: os.stat_result | None) -> bool:
    return found is not None and stat.S_ISDIR(found.st_mode)


def _differs(old: Path, was: os.stat_result, new: Path, now: os.stat_result) -> bool:
    if _is_folder(was) and _is_folder(now):
        return False
    if (was.st_mode, was.st_size) != (now.st_mode, now.st_size):
        return True
    try:
        if stat.S_ISLNK(now.st_mode):
            return old.readlink() != new.readlink()
        with old.open("rb") as before, new.open("rb") as after:
            while chunk := before.read(_CHUNK_BYTES):
                if chunk != after.read(_CHUNK_BYTES):
                    return True
    except OSError:
        return True
    return False
