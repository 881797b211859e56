"""The program that reads a PDF from standard input, and prints its pages as JSON."""

import json
import re
import sys

import pypdfium2

_MAX_MEMORY_BYTES = 2 * 1024**3
# PDFium marks with these a hyphen at which it joined two lines.
_JOINED = re.compile("[\x02\ufffe]")
_LIGATURES = dict(zip(range(0xFB00, 0xFB05), ("ff", "fi", "fl", "ffi", "ffl"), strict=True))


def read(data: bytes, max_characters: int) -> dict[str, object]:
    try:
        document = pypdfium2.PdfDocument(data)
        titles = _titles(document)
        pages, title = [], ""
        for index, page in enumerate(document):
            text = page.get_textpage().get_text_range()
            page.close()
            if (max_characters := max_characters - len(text)) < 0:
                return {"error": "the PDF has too much text; split it"}
            title = titles.get(index, title)
            pages.append((title, _JOINED.sub("", text).replace("\0", "").translate(_LIGATURES)))
    except pypdfium2.PdfiumError as error:
        return {"error": _cause(error.err_code, data)}
    return {"pages": pages}


def _titles(document: pypdfium2.PdfDocument) -> dict[int, str]:
    """The first bookmark of each page that has one."""
    titles: dict[int, str] = {}
    for bookmark in document.get_toc():
        if target := bookmark.get_dest():
            titles.setdefault(target.get_index(), bookmark.get_title().replace("\0", ""))
    return titles


def _cause(code: int | None, data: bytes) -> str:
    if code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
        return "the PDF is encrypted; add a copy without a password"
    if b"%PDF" not in data[:1024]:
        return "it is not a PDF, despite its name"
    if b"%%EOF" not in data[-1024:]:
        return "the PDF is cut off; download or copy it again"
    return "the PDF is damaged"


def _limit(seconds: int) -> None:
    """The limit on time also ends a reader whose server was killed."""
    if sys.platform == "linux":
        import resource

        for kind, most in (
            (resource.RLIMIT_DATA, _MAX_MEMORY_BYTES),
            (resource.RLIMIT_CPU, seconds),
            (resource.RLIMIT_CORE, 0),
        ):
            present = resource.getrlimit(kind)[0]
            most = most if present == resource.RLIM_INFINITY else min(most, present)
            resource.setrlimit(kind, (most, most))


if __name__ == "__main__":
    _limit(int(sys.argv[2]))
    json.dump(read(sys.stdin.buffer.read(), int(sys.argv[1])), sys.stdout)
