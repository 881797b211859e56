"""EPUB: a zip file of HTML, read in the order of its spine."""

import io
import posixpath
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import unquote
from xml.etree import ElementTree

from ferrum.core.charsets import decode
from ferrum.services.knowledge.chunks import Section, UnreadableError
from ferrum.services.knowledge.formats.html import html

MAX_UNPACKED_BYTES = 32 * 1024 * 1024
_ENCRYPTION = "META-INF/encryption.xml"


def epub(data: bytes) -> list[Section]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            sections = list(_Book(archive).sections())
    except (zipfile.BadZipFile, zlib.error, EOFError, ElementTree.ParseError, KeyError) as error:
        raise UnreadableError(f"the EPUB is damaged or cut off: {error}") from error
    if not any(section.lines for section in sections):
        raise UnreadableError("the EPUB has no text, so it is probably all pictures")
    return sections


class _Book:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._allowance = MAX_UNPACKED_BYTES

    def sections(self) -> Iterator[Section]:
        locked = self._encrypted()
        for part in self._spine():
            if part in locked:
                raise UnreadableError("the EPUB is encrypted (DRM); add a copy without it")
            if (text := decode(self._read(part))) is None:
                raise UnreadableError(f"the EPUB is damaged or encrypted: {part} is not text")
            yield from (replace(section, part=part) for section in html(text))

    def _spine(self) -> list[str]:
        rootfile = self._xml("META-INF/container.xml").find(".//{*}rootfile")
        if rootfile is None:
            raise UnreadableError("the EPUB is damaged: it names no package file")
        name = rootfile.attrib["full-path"]
        package = self._xml(name)
        files = {item.get("id"): item.attrib["href"] for item in package.iterfind(".//{*}item")}
        return [
            posixpath.normpath(posixpath.join(posixpath.dirname(name), unquote(file)))
            for entry in package.iterfind(".//{*}itemref")
            if (file := files.get(entry.get("idref")))
        ]

    def _encrypted(self) -> set[str]:
        """Books without DRM list their fonts here too."""
        if _ENCRYPTION not in self._archive.namelist():
            return set()
        references = self._xml(_ENCRYPTION).iterfind(".//{*}CipherReference")
        return {unquote(reference.get("URI", "")) for reference in references}

    def _xml(self, name: str) -> ElementTree.Element:
        # Expat itself refuses entities that multiply, and ElementTree fetches none.
        return ElementTree.fromstring(self._read(name))

    def _read(self, name: str) -> bytes:
        member = self._archive.getinfo(name)
        if member.flag_bits & 1:
            raise UnreadableError("the EPUB is encrypted; add a copy without a password")
        # Only these two methods are allowed, and only they are unpacked a little at a time.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UnreadableError(f"the EPUB is damaged: {name} is packed by an unknown method")
        self._allowance -= member.file_size
        if self._allowance < 0:
            raise UnreadableError(
                f"the EPUB's text unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB, "
                "as a zip bomb would"
            )
        with self._archive.open(member) as file:
            return file.read(member.file_size)
