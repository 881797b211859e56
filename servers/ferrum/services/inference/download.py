"""Fetches a file into Hugging Face's cache, going on from the bytes that an earlier try left.

huggingface_hub does neither part: it deletes an unfinished file, and checks a size but no hash.
"""

import hashlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import filelock
import httpx2
import huggingface_hub
from huggingface_hub import constants
from huggingface_hub.utils._headers import build_hf_headers

from ferrum.client.errors import UnavailableError
from ferrum.services.inference.shelf import Shelf, partial_of

DIGEST = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")

_REPORT_BYTES = 1 << 22


@dataclass(frozen=True)
class RemoteFile:
    repository: str
    commit: str
    name: str
    size: int
    digest: str
    """The SHA-256 of a large file, or git's id for a small one."""
    large: bool

    @property
    def link(self) -> Path:
        return cache_of(self.repository) / "snapshots" / self.commit / self.name

    @property
    def blob(self) -> Path:
        return cache_of(self.repository) / "blobs" / self.digest

    @property
    def missing_bytes(self) -> int:
        if self.link.exists() or self.blob.exists():
            return 0
        partial = partial_of(self.blob)
        return max(0, self.size - (partial.stat().st_size if partial.exists() else 0))

    def fetch(self, shelf: Shelf, report: Callable[[int], None] = lambda _: None) -> None:
        """Make `link` exist, reporting how many bytes are still missing."""
        if self.link.exists():
            return
        cache = cache_of(self.repository)
        lock = cache.parent / ".locks" / cache.name / f"{self.digest}.lock"
        for file in (lock, self.link, self.blob):
            file.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(lock):
            if self.link.exists():
                return
            if not self.blob.exists():
                checked = self._download(report)
                shelf.write_receipt(self.blob)
                checked.replace(self.blob)
            self.link.unlink(missing_ok=True)
            try:
                self.link.symlink_to(os.path.relpath(self.blob, self.link.parent))
            except OSError:
                # The cache's layout where there are no links.
                self.blob.replace(self.link)

    def _download(self, report: Callable[[int], None]) -> Path:
        partial = partial_of(self.blob)
        # If the bytes from an earlier pull were at fault, a second go has none of them.
        for _ in range(2 if partial.exists() else 1):
            self._complete(partial, report)
            if matches(partial, self.digest, large=self.large):
                return partial
            partial.unlink()
        raise UnavailableError(
            f"{self.name} of {self.repository} came from Hugging Face damaged, and was deleted; "
            "try again"
        )

    def _complete(self, partial: Path, report: Callable[[int], None]) -> None:
        """Ask for the rest for as long as each try gets further."""
        partial.touch()
        while (start := partial.stat().st_size) < self.size:
            try:
                self._append(partial, start, report)
            except httpx2.TransportError:
                if partial.stat().st_size <= start:
                    raise
            if partial.stat().st_size <= start:
                raise httpx2.ReadError(
                    f"{self.name} was cut off at {start:,} of {self.size:,} bytes"
                )

    def _append(self, partial: Path, start: int, report: Callable[[int], None]) -> None:
        url = huggingface_hub.hf_hub_url(self.repository, self.name, revision=self.commit)
        headers = build_hf_headers(library_name="ferrum")
        if start:
            headers |= {"Range": f"bytes={start}-", "Accept-Encoding": "identity"}
        with huggingface_hub.get_session().stream(
            "GET", url, headers=headers, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT
        ) as response:
            huggingface_hub.hf_raise_for_status(response)
            with partial.open("ab" if response.status_code == 206 else "wb") as file:
                reported = 0
                for chunk in response.iter_bytes():
                    file.write(chunk)
                    file.flush()
                    if file.tell() > self.size:
                        break
                    if not reported or file.tell() - reported >= _REPORT_BYTES:
                        reported = file.tell()
                        report(self.size - reported)
                os.fsync(file.fileno())


def cache_of(repository: str) -> Path:
    return Path(constants.HF_HUB_CACHE).absolute() / f"models--{repository.replace('/', '--')}"


def matches(file: Path, digest: str, *, large: bool) -> bool:
    start = b"" if large else b"blob %d\0" % file.stat().st_size
    algorithm = "sha1" if len(digest) == 40 else "sha256"
    with file.open("rb") as content:
        found = hashlib.file_digest(content, lambda: hashlib.new(algorithm, start))
    return found.hexdigest() == digest
