"""Telling the formats apart, and a file's sessions from each other."""

import os
import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from ferrum.client import InvalidArgumentError, NotFoundError
from ferrum.core.charsets import decode_stream
from ferrum.services.learning.traces import claude_code, codex
from ferrum.services.learning.traces.atif import SUBAGENTS, AtifReader
from ferrum.services.learning.traces.fields import Json, objects, part, string
from ferrum.services.learning.traces.mini_swe_agent import MiniReader
from ferrum.services.learning.traces.model import Trace
from ferrum.services.learning.traces.openai_agents import SpanReader
from ferrum.services.learning.traces.reader import MOST_BYTES, DocumentReader, LineReader, digest
from ferrum.services.learning.traces.scanning import OTHER, UNREADABLE, Item, Loss, Row, Scanner
from ferrum.services.learning.traces.swe_agent import SweAgentReader
from ferrum.services.learning.traces.texts import Redactor

_LINES: tuple[type[LineReader], ...] = (
    codex.RolloutReader,
    codex.ExecReader,
    claude_code.SessionReader,
    claude_code.StreamReader,
    SpanReader,
    MiniReader,
)
_DOCUMENTS: tuple[type[DocumentReader], ...] = (AtifReader, MiniReader, SweAgentReader)
_BY_LIST = {key: reader for reader in _DOCUMENTS for key in reader.lists}
_FORMATS = "Claude Code, Codex, mini-swe-agent, SWE-agent, the OpenAI Agents SDK or ATIF"

_CHUNK_BYTES = 256 * 1024
# Judging by more would make all of a file Windows-1252, or binary, for one damaged line.
_HEAD_BYTES = 128
_MOST_STRANGE_ROWS = 1000
_MOST_OPEN_SESSIONS = 256
_MOST_KINDS = 100
_KIND = re.compile(r"[A-Za-z][A-Za-z_.-]{0,39}")


class NoTraceError(InvalidArgumentError):
    """The file is sound, but is something else."""


def read_traces(
    path: Path | str, *, skipped: Counter[str] | None = None
) -> Generator[Trace, None, None]:
    """The sessions in a file of any known format, redacted, in bounded memory.

    `skipped` is told of the rows that were passed over, by their type.

    Raises:
        NotFoundError: There is no such file.
        InvalidArgumentError: It can't be read, or holds no trace.
    """
    redactor = Redactor(home=os.path.expanduser("~"))
    counts = Counter[str]() if skipped is None else skipped
    return parse_traces(chunks_of(Path(path)), os.path.realpath(path), redactor, counts)


def chunks_of(path: Path) -> Generator[bytes, None, None]:
    try:
        if path.exists() and not path.is_file():
            raise InvalidArgumentError(f"{path} is not a regular file")
        with path.open("rb") as file:
            yield from iter(partial(file.read, _CHUNK_BYTES), b"")
    except FileNotFoundError:
        raise NotFoundError(f"{path} does not exist") from None
    except OSError as error:
        raise InvalidArgumentError(f"it can't be read: {error.strerror}") from error


def parse_traces(
    chunks: Iterable[bytes], source: str, redactor: Redactor, skipped: Counter[str]
) -> Generator[Trace, None, None]:
    """As `read_traces`. `source` tells apart the sessions of formats that have no ids."""
    chunks = iter(chunks)
    first = next(chunks, b"")
    decoded = decode_stream(first[:_HEAD_BYTES], chain([first[_HEAD_BYTES:]], chunks))
    if decoded is None:
        raise InvalidArgumentError("it is not text; if it is compressed, unpack it")
    file, found = _File(source, redactor, skipped), False
    for trace in filter(None, file.traces(Scanner(decoded[1], _BY_LIST))):
        found = True
        yield trace
    if not found and file.damaged:
        raise InvalidArgumentError(f"it is not JSON, or is damaged; Ferrum reads {_FORMATS}")
    if not found:
        raise NoTraceError(f"it holds no conversation of {_FORMATS}")


class _File:
    def __init__(self, source: str, redactor: Redactor, skipped: Counter[str]) -> None:
        self._source, self._redactor, self._skipped = source, redactor, skipped
        self.damaged = False
        self._lines: type[LineReader] | None = None
        self._document: DocumentReader | None = None
        self._sessions: dict[str, LineReader] = {}
        """Those that may go on, the latest last."""
        self._closed = Counter[str]()
        self._strange_rows = 0

    def traces(self, scanner: Scanner) -> Iterator[Trace | None]:
        for piece in scanner:
            match piece:
                case Loss(kind):
                    self.damaged |= kind == UNREADABLE
                    self._skip(kind)
                case Item(key, value) if not self._lines:
                    yield from self._item(key, part(value))
                case Row(row):
                    document, self._document = self._document, None
                    if document and document.add_rest(row):
                        self._strange_rows = 0
                        yield document.finish()
                    else:
                        yield from self._row(row)
            if self._strange_rows > _MOST_STRANGE_ROWS:
                return
        yield from (self._close(session) for session in list(self._sessions))

    def _item(self, key: str, item: Json) -> Iterator[Trace | None]:
        self._document = self._document or _BY_LIST[key](self._redactor, self._source)
        if key == SUBAGENTS:
            yield from self._subagent(item)
        elif key not in self._document.lists or not self._document.add_item(key, item):
            self._count(key)

    def _subagent(self, root: Json) -> Iterator[Trace | None]:
        roots = [root]
        while roots:
            root, reader = roots.pop(), AtifReader(self._redactor, self._source)
            reader.trace.subagent = True
            for step in objects(root.get("steps")):
                reader.add_item("steps", step)
            if reader.add_rest(root):
                yield reader.finish()
            roots += objects(root.get(SUBAGENTS))

    def _row(self, row: Json) -> Iterator[Trace | None]:
        self._lines = self._lines or next((one for one in _LINES if one.recognizes(row)), None)
        if not self._lines:
            self._skip(_kind(row))
            return
        sessions = self._sessions
        session = self._lines.session_of(row)[:200] or next(reversed(sessions), "")
        reader = sessions.pop(session, None) or self._lines(self._redactor, self._source)
        sessions[session] = reader
        if not reader.add(row):
            self._skip(_kind(row))
        while len(sessions) > 1 and (
            len(sessions) > _MOST_OPEN_SESSIONS
            or sum(one.size for one in sessions.values()) > 3 * MOST_BYTES
        ):
            yield self._close(next(iter(sessions)))

    def _close(self, session: str) -> Trace | None:
        """What follows of a session that had to be closed early is an episode of its own."""
        trace = self._sessions.pop(session).finish()
        if trace and (earlier := self._closed[session]):
            trace.id = f"episode-{digest(trace.id, earlier)}"
        self._closed[session] += bool(trace)
        return trace

    def _skip(self, kind: str) -> None:
        self._strange_rows = 0 if self._lines else self._strange_rows + 1
        self._count(kind)

    def _count(self, kind: str) -> None:
        room = kind in self._skipped or len(self._skipped) < _MOST_KINDS
        self._skipped[kind if room else OTHER] += 1


def _kind(row: Json) -> str:
    kind = string(row.get("type") or row.get("object") or row.get("role"))
    return kind if _KIND.fullmatch(kind) else OTHER
