"""What the store holds, and how each thing is named.

An object is a file's bytes, a link's target or a folder's listing, under its SHA-256. A listing
holds its files' times, which a digest mustn't depend on, so a folder has a digest besides.
"""

import json
import os
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import NamedTuple


@dataclass(frozen=True)
class Snapshot:
    digest: str
    """Covers names, modes, contents and `left_out`, but not times or where the tree lay."""
    files: int
    """Links included."""
    size: int
    left_out: dict[str, str]
    """What a job could see in the tree but the snapshot lacks, and why."""


class Entry(NamedTuple):
    name: str
    mode: int
    size: int
    mtime_ns: int
    key: bytes
    """Of its object."""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


class DamageError(Exception):
    """The object with this key is missing, or isn't what its key says."""

    def __init__(self, key: bytes) -> None:
        self.key = key


def checked(key: bytes, content: bytes | None) -> bytes:
    if content is None or sha256(content).digest() != key:
        raise DamageError(key)
    return content


def encode(entries: Iterable[Entry]) -> bytes:
    lines = (
        f"{mode:o} {size} {mtime} {key.hex()} {name}\0" for name, mode, size, mtime, key in entries
    )
    return os.fsencode("".join(lines))


def decode(listing: bytes) -> list[Entry]:
    lines = (line.split(" ", 4) for line in os.fsdecode(listing).split("\0")[:-1])
    return [
        Entry(name, int(mode, 8), int(size), int(mtime), bytes.fromhex(key))
        for mode, size, mtime, key, name in lines
    ]


def folder_digest(entries: Iterable[Entry], digests: Mapping[bytes, bytes]) -> bytes:
    """`digests` has those of the folders in it, by key."""
    lines = (
        f"{one.mode:o} {(digests[one.key] if one.is_folder else one.key).hex()} {one.name}\0"
        for one in entries
    )
    return sha256(os.fsencode("".join(lines))).digest()


def snapshot_digest(top: bytes, left_out: Mapping[str, str]) -> str:
    return sha256(top + json.dumps(left_out, sort_keys=True).encode()).hexdigest()
