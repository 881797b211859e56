"""The parser's process: a document's bytes in, and its chunks out as a line of JSON."""

import json
import re
import signal
import sys
from collections.abc import Iterable
from itertools import islice

from ferrum.core.charsets import Text, decode
from ferrum.core.guardrails import PRIVATE_KEY
from ferrum.services.knowledge.chunks import Chunk, Section, UnreadableError, cut
from ferrum.services.knowledge.documents import HTML, MARKDOWN, PLAIN
from ferrum.services.knowledge.formats.code import code
from ferrum.services.knowledge.formats.epub import epub
from ferrum.services.knowledge.formats.html import html
from ferrum.services.knowledge.formats.markup import markdown, underlined
from ferrum.services.knowledge.formats.pdf import pdf

MAX_CHUNKS = 20_000

_MAX_MEMORY_BYTES = 2 * 1024**3


def parse(suffix: str, data: bytes) -> list[Chunk]:
    """Raises UnreadableError."""
    chunks = list(islice(cut(_sections(suffix, data)), MAX_CHUNKS + 1))
    if len(chunks) > MAX_CHUNKS:
        raise UnreadableError(f"it is too large: the limit is {MAX_CHUNKS:,} passages; split it")
    return chunks


def _sections(suffix: str, data: bytes) -> Iterable[Section]:
    if suffix == ".pdf":
        return pdf(data)
    if suffix == ".epub":
        return epub(data)
    if (text := decode(data)) is None:
        raise UnreadableError("it is a binary file, not text")
    if PRIVATE_KEY.search(text.content):
        raise UnreadableError("it holds a private key, so it is not indexed")
    if suffix in HTML:
        return html(text)
    if _is_misread(text):
        raise UnreadableError("its encoding is not one that can be told; save it as UTF-8")
    content = text.legible()
    if suffix in MARKDOWN:
        return markdown(content)
    if suffix in PLAIN or not (suffix or content.startswith("#!")):
        return underlined(content)
    return code(content)


def _reply(suffix: str, data: bytes) -> bytes:
    try:
        reply: object = [vars(chunk) for chunk in parse(suffix, data)]
    except UnreadableError as error:
        reply = str(error)
    except MemoryError:
        reply = "it needs too much memory to read"
    except Exception as error:
        reply = f"it is malformed ({type(error).__name__}: {str(error)[:100]})"
    # No database takes a lone surrogate.
    return json.dumps(reply, ensure_ascii=False).encode(errors="replace") + b"\n"


def _limit_memory() -> None:
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))


def _is_misread(text: Text) -> bool:
    """Western words have an accent here and there. Other scripts, read as theirs, have runs."""
    if text.encoding.startswith("utf"):
        return False
    in_runs = sum(map(len, re.findall(r"[^\x00-\x7f]{4,}", text.content)))
    return in_runs > len(text.content) / 5


def main() -> None:
    _limit_memory()
    # The alarm ends a stalled parser whose server was killed.
    alarm = getattr(signal, "alarm", lambda seconds: 0)
    while header := sys.stdin.buffer.readline():
        suffix, size, seconds = json.loads(header)
        alarm(seconds)
        sys.stdout.buffer.write(_reply(suffix, sys.stdin.buffer.read(size)))
        sys.stdout.buffer.flush()
        alarm(0)


if __name__ == "__main__":
    main()
