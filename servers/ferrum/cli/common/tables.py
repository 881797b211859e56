"""Tables of text that callers wrote, for a terminal or a spreadsheet."""

import csv
import io
import unicodedata
from collections.abc import Iterable, Iterator

from rich.cells import cell_len


def csv_bytes(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    # Where a spreadsheet splits at semicolons, an unquoted cell could hold the start of another.
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue().encode()


def inert(text: str) -> str:
    """A spreadsheet runs a cell that starts as a formula does, and any caller can name a label."""
    text = _printable(text)
    start = unicodedata.normalize("NFKC", text).lstrip()
    return f"'{text}" if start.startswith(("=", "+", "-", "@")) else text


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def table(header: list[str], rows: list[list[str]], texts: int) -> Iterator[str]:
    """The first `texts` columns go to the left, and the figures after them to the right."""
    cells = [list(map(_printable, row)) for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        yield "  ".join(
            cell + gaps[at] if at < texts else gaps[at] + cell for at, cell in enumerate(row)
        ).rstrip()
