"""PDF: a section for each page, under the title that its bookmarks give it."""

import re
from collections.abc import Iterator

import pypdfium2

from ferrum.services.knowledge.chunks import Section, UnreadableError, numbered

# PDFium marks with the last two a hyphen at which it joined two lines.
_UNPRINTED = re.compile("[\0\x02\ufffe]")
_LIGATURES = dict(zip(range(0xFB00, 0xFB05), ("ff", "fi", "fl", "ffi", "ffl"), strict=True))


def pdf(data: bytes) -> Iterator[Section]:
    has_text, title = False, ""
    try:
        with pypdfium2.PdfDocument(data) as document:
            titles = _titles(document)
            for index, page in enumerate(document):
                text = _clean(page.get_textpage().get_text_range())
                page.close()
                has_text, title = has_text or bool(text.strip()), titles.get(index, title)
                yield Section(numbered(text), (title,), page=index + 1)
    except pypdfium2.PdfiumError as error:
        raise UnreadableError(_cause(error.err_code, data)) from error
    if not has_text:
        raise UnreadableError(
            "the PDF has no text, so it is probably scanned; run OCR on it, as with ocrmypdf"
        )


def _titles(document: pypdfium2.PdfDocument) -> dict[int, str]:
    """The first bookmark of each page that has one."""
    titles: dict[int, str] = {}
    for bookmark in document.get_toc():
        if target := bookmark.get_dest():
            titles.setdefault(target.get_index(), _clean(bookmark.get_title()))
    return titles


def _clean(text: str) -> str:
    return _UNPRINTED.sub("", text).translate(_LIGATURES)


def _cause(code: int | None, data: bytes) -> str:
    if code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
        return "the PDF is encrypted; add a copy without a password"
    if b"%PDF" not in data[:1024]:
        return "it is not a PDF, despite its name"
    if b"%%EOF" not in data[-1024:]:
        return "the PDF is cut off; download or copy it again"
    return "the PDF is damaged"
