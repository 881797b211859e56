"""Files as they may be shown to a person, a model or GitHub: with their secrets masked."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate

from ferrum.core.guardrails import MASK, mask_secrets
from ferrum.services.review.engine.findings import Place
from ferrum.services.review.engine.project import Project

MAX_WIDTH = 240
_SHORTEST_TELLING = 6
_MAX_KNOWN = 200


class Listing:
    """One file."""

    def __init__(self, data: bytes, secrets: Iterable[tuple[int, int]], known: list[str]) -> None:
        self._raw, self._known = data.removesuffix(b"\n").split(b"\n"), known
        self._starts = [0, *accumulate(len(line) + 1 for line in self._raw)]
        pieces, at = [], 0
        for start, end in sorted(secrets):
            if end > at:
                # Each of its lines is masked, so that the others keep their numbers.
                hidden = b"\n".join([MASK.encode()] * (data.count(b"\n", max(at, start), end) + 1))
                pieces += [data[at:start], hidden]
                at = end
        self._masked = b"".join([*pieces, data[at:]]).split(b"\n")

    def __len__(self) -> int:
        return len(self._raw)

    def line(self, number: int) -> str:
        if not 0 < number <= len(self):
            return ""
        # Masked before it is cut, so that no secret is left unrecognised by half.
        whole = self._masked[number - 1][: 40 * MAX_WIDTH].decode(errors="replace")
        shown = mask_secrets(whole, self._known).rstrip()
        return shown if len(shown) <= MAX_WIDTH else shown[:MAX_WIDTH] + "…"

    def columns(self, place: Place) -> tuple[int, int]:
        """In characters, from 1. A place without offsets is whole lines."""
        if not place.end:
            last = self._raw[min(place.end_line, len(self)) - 1]
            return 1, len(last.decode(errors="replace")) + 1
        return self._column(place.start), self._column(place.end)

    def search(self, words: str) -> Iterable[int]:
        return (n for n, line in enumerate(self._masked, 1) if words.encode() in line)

    def _column(self, offset: int) -> int:
        row = min(bisect_right(self._starts, offset), len(self)) - 1
        line, width = self._raw[row], offset - self._starts[row]
        return 1 + (width if len(line) > 1 << 16 else len(line[:width].decode(errors="replace")))


class Listings:
    def __init__(self, project: Project, secrets: Iterable[Place]) -> None:
        self.project = project
        self._spans = defaultdict(list)
        for place in secrets:
            self._spans[place.path].append((place.start, place.end))
        self.of = lru_cache(maxsize=64)(self._list)

    def _list(self, path: str) -> Listing:
        data = self.project.read(path)
        spans = {*self._spans[path], *self.project.secrets_in(path)}
        # The same value may stand elsewhere in the file, such as in a comment.
        values = {data[slice(*span)].decode(errors="replace").strip('"') for span in spans}
        known = [v for v in values if len(v) >= _SHORTEST_TELLING and not re.search(r"[\n{]", v)]
        return Listing(data, spans, sorted(known, key=len, reverse=True)[:_MAX_KNOWN])
