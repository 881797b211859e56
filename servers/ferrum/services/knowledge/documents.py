"""Which files are documents, and their bytes."""

import os
import re
import stat
import time
from pathlib import Path

from ferrum.core.charsets import decode
from ferrum.services.knowledge.chunks import UnreadableError

MAX_TEXT_BYTES = 8 * 1024 * 1024
MAX_BOOK_BYTES = 256 * 1024 * 1024

MARKDOWN = {".md", ".markdown", ".mdx", ".mdown", ".qmd", ".rmd"}
HTML = {".html", ".htm", ".xhtml"}
PLAIN = {".txt", ".text", ".rst", ".rest"}

_BOOKS = {".pdf", ".epub"}
_OFFICE = {".doc", ".docx", ".odt", ".rtf", ".ppt", ".pptx", ".pages", ".mobi", ".azw3", ".djvu"}
_SECRET_NAME = re.compile(
    r"\.env(rc|\..*)?|\.(netrc|npmrc|pypirc|pgpass|git-credentials|htpasswd)"
    r"|id_(rsa|dsa|ecdsa|ed25519)(_\w+)?|.*\.(env|pem|key|p12|pfx|ppk|jks|kdbx|tfstate|tfvars)"
    r"|(credentials|secrets?|client_secret.*|service.account.*)(\.(json|ya?ml|toml|ini))?"
)
_HEAD_BYTES = 8192
_SETTLED_NS = 2 * 10**9
_OPEN_FLAGS = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


class NoDocumentError(UnreadableError):
    """It was never meant to be read, so within a folder it isn't worth a report."""


def stamp_of(status: os.stat_result) -> str:
    """Changes when the file does. Empty while a change could still fall within the clock's tick."""
    if abs(time.time_ns() - status.st_mtime_ns) < _SETTLED_NS:
        return ""
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def load(path: Path) -> bytes:
    """The bytes of a document. Raises UnreadableError or OSError."""
    suffix = path.suffix.lower()
    if _SECRET_NAME.fullmatch(path.name.lower()):
        raise NoDocumentError("files of this name hold secrets, so it is not indexed")
    if suffix in _OFFICE:
        raise UnreadableError(f"{suffix} files can't be read; export it as PDF, HTML or text")
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | _OPEN_FLAGS)) as file:
        status = os.fstat(file.fileno())
        # A folder on the way may have been swapped for a link since it was listed.
        in_place = path.resolve() == path and os.path.samestat(status, path.stat())
        if not (in_place and stat.S_ISREG(status.st_mode)):
            raise NoDocumentError("it is not a regular file")
        head = file.read(_HEAD_BYTES)
        if suffix not in _BOOKS and decode(head, whole=False) is None:
            kind = UnreadableError if suffix in MARKDOWN | HTML | PLAIN else NoDocumentError
            raise kind("it is a binary file, not text")
        limit = MAX_BOOK_BYTES if suffix in _BOOKS else MAX_TEXT_BYTES
        if status.st_size > limit:
            raise UnreadableError(f"it is too large: the limit is {limit >> 20} MiB; split it")
        return head + file.read(limit)
