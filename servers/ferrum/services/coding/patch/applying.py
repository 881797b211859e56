"""apply_patch."""

import os
import time
from dataclasses import replace
from pathlib import Path

from ferrum.api.coding.v1.coding_pb2 import ApplyPatchResponse, Change, PatchedFile
from ferrum.client.errors import InvalidArgumentError, LimitExceededError, PreconditionError
from ferrum.core.charsets import decode
from ferrum.services.coding import files, lines
from ferrum.services.coding.editing import rewritten
from ferrum.services.coding.locks import locked
from ferrum.services.coding.patch.hunks import apply_hunks
from ferrum.services.coding.patch.model import FilePatch, Hunk
from ferrum.services.coding.patch.parsing import parse
from ferrum.services.coding.paths import Place, Reach, missing
from ferrum.services.coding.transaction import Transaction, Version

MAX_FILES = 500
MAX_HUNKS = 2000
MAX_SECONDS = 30


def apply_patch(text: str, reach: Reach, locks: Path) -> ApplyPatchResponse:
    patches = parse(text)
    if len(patches) > MAX_FILES or sum(len(patch.hunks) for patch in patches) > MAX_HUNKS:
        raise LimitExceededError(
            f"a patch may have {MAX_FILES} files and {MAX_HUNKS} hunks; split this one",
            field="patch",
        )
    places = [_places(patch, reach) for patch in patches]
    with locked(locks, [place for pair in places for place in pair if place]):
        transaction, deadline = Transaction(), time.monotonic() + MAX_SECONDS
        done = [
            _stage(transaction, *each, patch, deadline)
            for each, patch in zip(places, patches, strict=True)
        ]
        transaction.commit()
    return ApplyPatchResponse(files=done)


def _places(patch: FilePatch, reach: Reach) -> tuple[Place | None, Place | None]:
    old, new = patch.old, patch.new
    if "\0" in f"{old}{new}":
        raise InvalidArgumentError("a file name in the patch holds a NUL character", field="patch")
    if patch.absent:
        old, new = (name and _in_tree_meant(name, patch.absent, reach) for name in (old, new))
    if old and new and (old == new or not patch.moved):
        place = reach.locate_for_writing(_file_meant(old, new, reach))
        return place, place
    # Deleting or renaming through a link would hit the file behind it, so the link is refused.
    return (
        reach.locate_for_writing(old, follow=False) if old else None,
        reach.locate_for_writing(new, follow=False) if new else None,
    )


def _file_meant(old: str, new: str, reach: Reach) -> str:
    """The one file behind two names, such as `a.orig` and `a`, or `old/a` and `new/a`."""

    def exists(name: str) -> bool:
        return os.path.lexists(reach.locate_for_writing(name).path)

    if old in (f"{new}.orig", f"{new}.bak", f"{new}~"):
        return new
    found = list(filter(exists, dict.fromkeys([old, new])))
    if len(found) > 1:
        raise InvalidArgumentError(
            f"both {old} and {new} exist; name one file in both headers", field="patch"
        )
    if found:
        return found[0]
    inner = old.partition("/")[2]
    prefixed = inner == new.partition("/")[2] and (old != new or old.startswith(("a/", "b/")))
    return inner if prefixed and inner and exists(inner) else new


def _in_tree_meant(name: str, absent: str, reach: Reach) -> str:
    """Where a new or deleted file of `diff -rN old new` is: in either folder, else at the top."""
    (top, _, inner), (other, _, other_inner) = name.partition("/"), absent.partition("/")
    if not (top and other and inner) or top == other or inner != other_inner:
        return name
    there = (folder for folder in (top, other) if reach.locate(folder).path.is_dir())
    return os.path.join(next(there, ""), inner)


def _stage(
    transaction: Transaction,
    old: Place | None,
    new: Place | None,
    patch: FilePatch,
    deadline: float,
) -> PatchedFile:
    if new is None:
        if old is None:
            raise InvalidArgumentError(
                "a part of the patch has no file name on either side", field="patch"
            )
        return _delete(transaction, old, patch, deadline)
    only_adds = patch.hunks and all(h.start == 0 and not h.side("-") for h in patch.hunks)
    if old is None or (old == new and only_adds and not transaction.read(new)):
        # A new file has no context: a blank line has only lost its `+`.
        added = [("+", text) for hunk in patch.hunks for text in hunk.side("+")]
        patch = replace(patch, hunks=[Hunk(added)])
        version = _patched(new, Version(b""), patch, deadline)
        # Models rewrite a file by deleting and adding it. Git, which states a mode, means it.
        former = None if transaction.read(new) else transaction.stored(new)
        if former and patch.executable is None and decode(former.data):
            version = rewritten(new, former, version.data.decode())
        _create(transaction, new, version)
        return PatchedFile(path=new.name, change=Change.CHANGE_ADDED)
    if old == new:
        changes = any(sign != " " for hunk in patch.hunks for sign, _ in hunk.lines)
        if not changes and patch.executable is None:
            raise InvalidArgumentError(
                f"the patch has no `+` or `-` line for {new.name}", field="patch"
            )
        transaction.write(new, _patched(new, transaction.existing(new), patch, deadline))
        return PatchedFile(path=new.name, change=Change.CHANGE_MODIFIED)
    # Git describes a copy by its source as it was before the patch.
    source = transaction.stored(old) if patch.copied else transaction.read(old)
    if source is None:
        raise missing(old.name)
    _create(transaction, new, _patched(old, source, patch, deadline))
    if not patch.copied:
        transaction.write(old, None)
    change = Change.CHANGE_ADDED if patch.copied else Change.CHANGE_RENAMED
    return PatchedFile(path=new.name, change=change, old_path=old.name)


def _create(transaction: Transaction, place: Place, version: Version) -> None:
    if transaction.read(place):
        raise PreconditionError(
            f"nothing was changed, because {place.name} exists already; "
            "patch it, delete it first, or use write_file"
        )
    transaction.write(place, version)


def _delete(
    transaction: Transaction, place: Place, patch: FilePatch, deadline: float
) -> PatchedFile:
    version = transaction.existing(place)
    left = _patched(place, version, patch, deadline)
    if patch.hunks and files.as_text(place, left.data).content.strip():
        raise PreconditionError(
            f"nothing was changed, because {place.name} has lines that its deletion doesn't show; "
            "show all of them or none"
        )
    transaction.write(place, None)
    return PatchedFile(path=place.name, change=Change.CHANGE_DELETED)


def _patched(place: Place, version: Version, patch: FilePatch, deadline: float) -> Version:
    if patch.executable is not None:
        version = replace(version, executable=patch.executable)
    if not patch.hunks:
        return version
    text = files.as_text(place, version.data)
    if text.bom:
        # To git the mark is part of the first line.
        first = patch.hunks[0]
        first.lines = [(sign, line.removeprefix(lines.BOM)) for sign, line in first.lines]
    content = apply_hunks(place.name, text.content, patch.hunks, deadline)
    return replace(version, data=files.as_bytes(place, text._replace(content=content)))
