"""PDF, read in a process of its own: PDFium is native code, and a file can crash or stall it."""

import asyncio
import json
import sys
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import suppress
from pathlib import Path

from ferrum.services.knowledge.chunks import MAX_CHARACTERS, Section, UnreadableError, numbered

MAX_SECONDS = 120

_COMMAND = (sys.executable, "-I", str(Path(__file__).with_name("pdf_reader.py")))


async def pdf(data: bytes) -> list[Section]:
    """A section for each page, under the title that the PDF's bookmarks give it."""
    result = json.loads(await _run_reader(data))
    if "error" in result:
        raise UnreadableError(result["error"])
    if not any(text.strip() for _, text in result["pages"]):
        raise UnreadableError(
            "the PDF has no text, so it is probably scanned; run OCR on it, as with ocrmypdf"
        )
    return [
        Section(numbered(text), (title,), page=number)
        for number, (title, text) in enumerate(result["pages"], start=1)
    ]


async def _run_reader(data: bytes) -> bytes:
    process = await asyncio.create_subprocess_exec(
        *_COMMAND, str(MAX_CHARACTERS), str(MAX_SECONDS), stdin=PIPE, stdout=PIPE, stderr=DEVNULL
    )
    try:
        output, _ = await asyncio.wait_for(process.communicate(data), MAX_SECONDS)
    except TimeoutError:
        raise UnreadableError(f"the PDF took more than {MAX_SECONDS} seconds to read") from None
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    if process.returncode:
        raise UnreadableError(
            f"the PDF crashed its reader (status {process.returncode}); "
            "it is damaged, or needs too much memory"
        )
    return output
