"""read_file."""

import asyncio
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from ferrum.api.coding.v1.coding_pb2 import ReadFileRequest, ReadFileResponse
from ferrum.client.errors import InvalidArgumentError, LimitExceededError
from ferrum.core.charsets import HEAD_BYTES, decode_stream
from ferrum.services.coding import files
from ferrum.services.coding.paging import count_lines, page_bytes, page_of_text
from ferrum.services.coding.paths import Place, Reach, explaining

DEFAULT_LINES = 2000
MAX_SCANNED_BYTES = 1024**3


async def read_file(request: ReadFileRequest, reach: Reach) -> ReadFileResponse:
    if request.tail and (request.offset or request.limit or request.column):
        raise InvalidArgumentError(
            "`tail` can't be combined with `offset`, `limit` or `column`", field="tail"
        )
    place = reach.locate(request.path)
    status = files.stat_file(place)
    if status.st_size > HEAD_BYTES:
        return await asyncio.to_thread(_read_large, request, place)
    # Reading a small file costs less than the hop to a thread would.
    text = files.as_text(place, files.read_bytes(place, status))
    total = count_lines([text.content])
    return _page(request, text.encoding, [text.content], total)


def _read_large(request: ReadFileRequest, place: Place) -> ReadFileResponse:
    with explaining(place), open(files.open_file(place), "rb") as file:
        total = count_lines(_stream(file, place)[1]) if request.tail else None
        return _page(request, *_stream(file, place), total)


def _stream(file: BinaryIO, place: Place) -> tuple[str, Iterator[str]]:
    def blocks() -> Iterator[bytes]:
        while block := file.read(HEAD_BYTES):
            if file.tell() > MAX_SCANNED_BYTES:
                raise LimitExceededError(f"only the first GiB of {place.name} can be read")
            yield block

    file.seek(0)
    if (stream := decode_stream(file.read(HEAD_BYTES), blocks())) is None:
        raise files.binary_file(place)
    return stream


def _page(
    request: ReadFileRequest, encoding: str, pieces: Iterable[str], total: int | None
) -> ReadFileResponse:
    limit = request.tail or request.limit
    offset = max(1, total - request.tail + 1) if total and request.tail else request.offset or 1
    page = page_of_text(
        pieces,
        offset=offset,
        column=request.column or 1,
        limit=limit or DEFAULT_LINES,
        size=page_bytes(limit),
    )
    if total is None and page.next_offset is None:
        total = offset - 1 + count_lines([page.text])
    return ReadFileResponse(
        content=page.text,
        truncated=page.next_offset is not None,
        next_offset=page.next_offset,
        next_column=page.next_column,
        total_lines=total,
        encoding=None if encoding == "utf-8" else encoding,
    )
