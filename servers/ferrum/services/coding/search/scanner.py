"""The process that searches files. Nothing can interrupt `re`, but a process can be killed.

It reads a query and then batches of paths, and answers each batch; every message is a line of
JSON. It starts for each search, so it imports little.
"""

import faulthandler
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import compress, count, islice

from ferrum.core.charsets import HEAD_BYTES, decode, decode_stream
from ferrum.services.coding.search.literals import find_clues, fold
from ferrum.services.coding.search.runs import find_runs

MAX_WIDTH = 500
_FIRST_READ = 64 * 1024
_CHARACTERS_PER_CLUE = 150
_MAX_LINE = 16 * 1024 * 1024
_FLAGS = os.O_RDONLY | sum(
    getattr(os, name, 0) for name in ("O_NONBLOCK", "O_NOFOLLOW", "O_BINARY")
)

Found = tuple[str, int, str, str | None, str | None]
"""A path, a line's number and text, and the lines before and after it."""


class Scanner:
    """Matches one pattern against each line of files."""

    def __init__(self, pattern: str, flags: int, context: int) -> None:
        self._search = re.compile(pattern, flags).search
        self._clues, self._folded = find_clues(pattern, flags)
        self._runs = find_runs(pattern, flags)
        # The clue that last ruled a file out is likely to be the rarest in this tree.
        self._decisive = self._clues[0] if self._clues else None
        self._context = context

    def scan(self, paths: Iterable[str], wanted: int) -> list[Found]:
        """The first `wanted` matches."""
        found: list[Found] = []
        for path in paths:
            try:
                blocks = _read(path)
                if isinstance(blocks, str) and self._is_ruled_out(blocks):
                    continue
                hits = list(islice(self._hits(blocks), wanted - len(found)))
                found += self._with_context(path, hits)
            except OSError:  # unreadable, or removed since it was listed
                continue
            if len(found) == wanted:
                break
        return found

    def _is_ruled_out(self, text: str) -> bool:
        holds = (fold(text) if self._folded else text).__contains__
        for clue in self._clues:
            if not any(map(holds, clue)):
                self._decisive = clue
                return True
        if not self._runs:
            return False
        utf8 = text.encode(errors="surrogatepass")
        return not all(run.may_be_in(utf8) for run in self._runs)

    def _hits(self, blocks: str | Iterator[str]) -> Iterator[tuple[int, str]]:
        number = 1
        for block in [blocks] if isinstance(blocks, str) else blocks:
            starts = self._lines_with_a_clue(block)
            tried = self._try_all(block) if starts is None else self._try_some(block, starts)
            for index, match in tried:
                yield number + index, _clip(match.string, match.start())
            number += block.count("\n")

    def _lines_with_a_clue(self, block: str) -> list[int] | None:
        """Where they start; None if they are so many that trying every line is quicker."""
        if self._decisive is None:
            return None
        haystack = fold(block) if self._folded else block
        if sum(map(haystack.count, self._decisive)) * _CHARACTERS_PER_CLUE > len(block):
            return None
        starts = set()
        for text in self._decisive:
            at = haystack.find(text)
            while at >= 0:
                starts.add(haystack.rfind("\n", 0, at) + 1)
                end = haystack.find("\n", at)
                at = -1 if end < 0 else haystack.find(text, end + 1)
        return sorted(starts)

    def _try_all(self, block: str) -> Iterator[tuple[int, re.Match[str]]]:
        matches = list(map(self._search, _split(block)))
        return zip(compress(count(), matches), filter(None, matches), strict=True)

    def _try_some(self, block: str, starts: list[int]) -> Iterator[tuple[int, re.Match[str]]]:
        index = counted = 0
        for start in starts:
            end = block.find("\n", start)
            line = block[start:] if end < 0 else block[start:end].removesuffix("\r")
            if match := self._search(line):
                index, counted = index + block.count("\n", counted, start), start
                yield index, match

    def _with_context(self, path: str, hits: list[tuple[int, str]]) -> list[Found]:
        if not (self._context and hits):
            return [(path, number, text, None, None) for number, text in hits]
        reach = self._context
        near = _pick_lines(path, {at for n, _ in hits for at in range(n - reach, n + reach + 1)})

        def span(first: int) -> str:
            return "\n".join(near[at] for at in range(first, first + reach) if at in near)

        return [(path, n, text, span(n - reach), span(n + 1)) for n, text in hits]


def _read(path: str) -> str | Iterator[str]:
    """A small file's text, or a large one's in blocks of whole lines. A binary file has none."""
    descriptor = os.open(path, _FLAGS)
    try:
        data = os.read(descriptor, _FIRST_READ)
        if len(data) == _FIRST_READ:
            data += os.read(descriptor, HEAD_BYTES + 1 - _FIRST_READ)
    finally:
        os.close(descriptor)
    if len(data) > HEAD_BYTES:
        return _read_large(path)
    if data.isascii() and 0 not in data:
        return data.decode()
    return text.content if (text := decode(data)) else ""


def _read_large(path: str) -> Iterator[str]:
    with open(os.open(path, _FLAGS), "rb") as file:
        stream = decode_stream(file.read(HEAD_BYTES), iter(lambda: file.read(HEAD_BYTES), b""))
        block = ""
        for piece in stream[1] if stream else ():
            block += piece
            if end := len(block) if len(block) > _MAX_LINE else block.rfind("\n") + 1:
                yield block[:end]
                block = block[end:]
        yield block


def _pick_lines(path: str, numbers: set[int]) -> dict[int, str]:
    blocks = _read(path)
    picked: dict[int, str] = {}
    first, last = 1, max(numbers)
    for block in [blocks] if isinstance(blocks, str) else blocks:
        for number, line in enumerate(_split(block), first):
            if number in numbers:
                picked.setdefault(number, _clip(line, 0))
        if (first := first + block.count("\n")) > last:
            break
    return picked


def _split(block: str) -> list[str]:
    if "\r" in block:
        block = block.replace("\r\n", "\n")
    return block.removesuffix("\n").split("\n") if block else []


def _clip(line: str, focus: int) -> str:
    start = max(0, min(focus - MAX_WIDTH // 4, len(line) - MAX_WIDTH))
    end = start + MAX_WIDTH
    return ("…" if start else "") + line[start:end] + ("…" if end < len(line) else "")


def main() -> None:
    query = json.loads(sys.stdin.readline())
    # Ends this process from another thread, even if the server that would kill it has died.
    faulthandler.dump_traceback_later(query["lifetime"], exit=True)
    os.chdir(query["folder"])
    try:
        scanner = Scanner(query["pattern"], query["flags"], query["context"])
    except (re.error, ValueError, OverflowError, RecursionError) as error:
        for _ in sys.stdin:
            print(json.dumps({"error": str(error)}), flush=True)
        return
    for line in sys.stdin:
        print(json.dumps({"found": scanner.scan(json.loads(line), query["wanted"])}), flush=True)
