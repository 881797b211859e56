"""write_file and edit_file."""

import re
from bisect import bisect_left
from dataclasses import replace
from pathlib import Path

from ferrum.api.coding.v1.coding_pb2 import EditFileRequest, EditFileResponse, WriteFileResponse
from ferrum.client.errors import InvalidArgumentError, LimitExceededError, PreconditionError
from ferrum.services.coding import files, lines
from ferrum.services.coding.locks import locked
from ferrum.services.coding.paths import Place, Reach
from ferrum.services.coding.transaction import Transaction, Version

MAX_REPLACEMENTS = 100_000


def write_file(place: Place, content: str, locks: Path) -> WriteFileResponse:
    with locked(locks, [place]):
        transaction = Transaction()
        old = transaction.read(place)
        new = rewritten(place, old, content) if old else Version(content.encode())
        transaction.write(place, new)
        transaction.commit()
    return WriteFileResponse(path=place.name, created=old is None, size=len(new.data))


def edit_file(request: EditFileRequest, reach: Reach, locks: Path) -> EditFileResponse:
    place = reach.locate_for_writing(request.path)
    old, new = lines.with_lf(request.old_text), lines.with_lf(request.new_text)
    if old.startswith(lines.BOM) and old != lines.BOM:
        old, new = old[1:], new.removeprefix(lines.BOM)
    if old == new:
        raise InvalidArgumentError(
            "`old_text` and `new_text` are the same, so nothing would change", field="new_text"
        )
    with locked(locks, [place]):
        transaction = Transaction()
        version = transaction.existing(place)
        text = files.as_text(place, version.data)
        plain = lines.with_lf(text.content)
        starts = _find(place, plain, old, every=request.replace_all)
        if len(plain) + len(starts) * (len(new) - len(old)) > files.MAX_EDIT_BYTES:
            raise LimitExceededError(f"the edit would make {place.name} larger than 32 MiB")
        edited = text._replace(content=_substitute(text.content, starts, len(old), new))
        transaction.write(place, replace(version, data=files.as_bytes(place, edited)))
        transaction.commit()
    return EditFileResponse(
        path=place.name, replacements=len(starts), line=_line_at(plain, starts[0])
    )


def rewritten(place: Place, old: Version, content: str) -> Version:
    """`old` with other text, in its encoding and with its line ends."""
    text = files.as_text(place, old.data)
    if text.bom:
        content = content.removeprefix(lines.BOM)
    # Whoever writes CRLF has chosen the line ends; LF is what comes of not choosing.
    if "\r\n" not in content:
        content = lines.with_ends_of(text.content, content, lines.usual_end(text.content))
    return replace(old, data=files.as_bytes(place, text._replace(content=content)))


def _find(place: Place, plain: str, old: str, *, every: bool) -> list[int]:
    count = plain.count(old)
    if not count:
        nearest = lines.describe_nearest(plain.split("\n"), old.strip("\n").split("\n"))
        raise PreconditionError(
            f"`old_text` is not in {place.name}; nothing was changed. {nearest}", field="old_text"
        )
    if count > MAX_REPLACEMENTS:
        raise LimitExceededError(
            f"`old_text` occurs {count:,} times in {place.name}; the limit is {MAX_REPLACEMENTS:,}",
            field="old_text",
        )
    starts = [plain.find(old)]
    while len(starts) < count:
        starts.append(plain.find(old, starts[-1] + len(old)))
    if every:
        return starts
    # `count` passes over an occurrence that overlaps the one before it.
    if count == 1 and (overlapping := plain.find(old, starts[0] + 1)) >= 0:
        starts.append(overlapping)
    if len(starts) > 1:
        numbers = lines.list_numbers([_line_at(plain, start) for start in starts[:11]])
        raise PreconditionError(
            f"`old_text` occurs {len(starts)} times in {place.name} (lines {numbers}); nothing "
            "was changed. Include more of the text around it, or set `replace_all`.",
            field="old_text",
        )
    return starts


def _substitute(content: str, starts: list[int], length: int, new: str) -> str:
    """Replace spans of `content` that were measured with each CRLF as one character."""
    crlfs = [found.start() - before for before, found in enumerate(re.finditer("\r\n", content))]
    parts: list[str] = []
    done, end_of_line, end = 0, -1, lines.usual_end(content)
    for start in starts:
        first, last = (at + bisect_left(crlfs, at) for at in (start, start + length))
        # New lines end as the line that they are put into does.
        if end_of_line <= last:
            end_of_line = content.find("\n", last) + 1 or len(content)
            end = lines.line_end(content[max(0, end_of_line - 2) : end_of_line]) or end
        parts += content[done:first], lines.with_ends_of(content[first:last], new, end)
        done = last
    return "".join([*parts, content[done:]])


def _line_at(text: str, index: int) -> int:
    return text.count("\n", 0, index) + 1
