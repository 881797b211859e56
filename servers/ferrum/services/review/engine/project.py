"""A project's files, read and parsed when they are needed."""

import os
import stat
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path

from ferrum.core.charsets import decode
from ferrum.services.review.engine.findings import Problem
from ferrum.services.review.engine.language import Language
from ferrum.services.review.engine.source import Source

MAX_FILE_MIB = 4
# An indexed tree takes some fifty times the bytes of its file.
_KEPT_BYTES = 2 << 20


class Project:
    def __init__(self, top: Path, paths: Sequence[str], language: Language) -> None:
        self.paths, self.language, self._top = paths, language, top
        self.unreadable: dict[str, Problem] = {}
        self._parsed: OrderedDict[str, Source] = OrderedDict()
        self._kept = 0
        self._secrets: dict[str, list[tuple[int, int]]] = {}

    def read(self, path: str) -> bytes:
        """As UTF-8 with LF line ends. One that can't be read is empty, and noted."""
        try:
            return self._read(self._top / path)
        except (OSError, ValueError) as error:
            why = error.strerror if isinstance(error, OSError) else error
            self.unreadable[path] = Problem(path, 0, f"not analysed: {why}")
            return b""

    def parse(self, path: str) -> Source:
        if path not in self._parsed:
            while self._kept > _KEPT_BYTES:
                self._kept -= len(self._parsed.popitem(last=False)[1].data)
            self._parsed[path] = self.language.parse(path, self.read(path))
            self._kept += len(self._parsed[path].data)
        self._parsed.move_to_end(path)
        return self._parsed[path]

    def secrets_in(self, path: str) -> list[tuple[int, int]]:
        """The ranges of bytes to mask wherever the file is shown."""
        if path not in self._secrets:
            found = self.language.secrets(self.parse(path))
            self._secrets[path] = [node.byte_range for node in found]
        return self._secrets[path]

    @staticmethod
    def _read(file: Path) -> bytes:
        status = os.lstat(file)
        if not stat.S_ISREG(status.st_mode):
            raise ValueError("it is not a regular file")
        if status.st_size > MAX_FILE_MIB << 20:
            raise ValueError(f"it is larger than the limit of {MAX_FILE_MIB} MiB")
        if (found := decode(file.read_bytes())) is None:
            raise ValueError("it is a binary file")
        return found.content.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a").encode()
