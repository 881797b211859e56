"""Finds the source that a task is about, and how much of it a model can be shown."""

import re
from ast import get_docstring
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from ferrum.api.coding.v1.testing_pb2 import TestResult
from ferrum.client import Ferrum, InvalidArgumentError, NotFoundError, PermissionDeniedError
from ferrum.services.agent.executors.steps import python_source
from ferrum.services.agent.frozen import is_frozen
from ferrum.services.agent.mentions import code_names_in, missing_module, names_in, paths_in
from ferrum.services.agent.task_list import Task

_SOURCE = re.compile(r".*\.(py|[cm]?js|[jt]sx|ts|go|rs|java|kt|[ch]|cc|cpp|cs|rb|php|sh)")
_DEFINES = r"\b(?:def|class|function|func|fn|const|struct|interface|type)\s+({})\b"
_MAX_FILES = 4
_MAX_NAMES = 60
_MAX_PAGES = 8
# How much a mention counts for.
_NAMED_FILE, _NAMED_IN_TASK, _IN_TESTS, _CALLED = 20, 6, 2, 1


@dataclass
class SourceFile:
    path: str
    text: str
    """With LF line ends. Empty if the file is yet to be made."""
    focus: list[str] = field(default_factory=list)
    """The definitions that matter, the most likely first."""
    whole: bool = True
    """False if it is too long to show, so that only the definitions in `focus` are shown."""

    @property
    def python(self) -> python_source.Source | None:
        return python_source.parse(self.text) if self.path.endswith(".py") else None

    def shown(self) -> str:
        return self.text if self.whole or not self.python else self.python.outline(self.focus)


@dataclass
class Briefing:
    """What the model is shown. These files are all that it can change."""

    files: list[SourceFile]
    tests: str

    def rewritable(self, task: Task) -> str | None:
        """The function that the task is about, if there are words to write it afresh from."""
        first = self.files[0]
        function = first.python.function(first.focus[0]) if first.python and first.focus else None
        return function.name if function and (task.description or get_docstring(function)) else None


async def read_text(ferrum: Ferrum, path: str) -> str | None:
    """A file's text with LF line ends. None if it is missing, too long or not text."""
    text, offset, column = "", None, None
    for _ in range(_MAX_PAGES):
        try:
            page = await ferrum.coding.read_file(path=path, offset=offset, column=column)
        except (InvalidArgumentError, NotFoundError, PermissionDeniedError):
            return None
        text += page.content
        if not page.truncated:
            return text.replace("\r\n", "\n")
        offset, column = page.next_offset, page.next_column or None
    return None


class Scout:
    """Gathers a briefing with the coding tools."""

    def __init__(self, ferrum: Ferrum, task: Task, visible: Collection[str], room: int) -> None:
        """`room` is the number of characters that the model should be shown."""
        self._ferrum = ferrum
        self._task = task
        self._visible = visible
        self._room = room

    async def gather(self, failures: Sequence[TestResult] = ()) -> Briefing:
        tests = await self._test_source(failures)
        errors = "\n".join(f"{failure.message}\n{failure.detail}" for failure in failures[:3])
        weights = dict.fromkeys(names_in(f"{errors}\n{tests}")[:_MAX_NAMES], _IN_TESTS)
        weights |= dict.fromkeys(names_in(self._task.title)[:_MAX_NAMES], _IN_TESTS + 1)
        weights |= dict.fromkeys(code_names_in(self._task.text)[:_MAX_NAMES], _NAMED_IN_TASK)
        scores = self._named_files(errors, weights, {failure.path for failure in failures})
        found = await self._definitions(weights)
        called = dict.fromkeys(await self._called_by(found, weights), _CALLED)
        weights = called | weights
        found += await self._definitions(called)
        for path, name in found:
            scores[path] += weights[name]
        sources = sorted(path for path in self._visible if self._is_source(path))
        files = []
        for path in [path for path, _ in scores.most_common(_MAX_FILES)] or sources[:_MAX_FILES]:
            focus = sorted(
                (n for p, n in found if p == path), key=weights.__getitem__, reverse=True
            )
            if (text := await self._read(path)) is not None:
                files.append(SourceFile(path, text, focus))
        return Briefing(self._fitted(files), tests)

    def _named_files(self, errors: str, names: dict[str, int], tests: set[str]) -> Counter[str]:
        scores: Counter[str] = Counter()
        for path in self._visible:
            if self._is_source(path):
                in_folder = any(path.startswith(f"{folder}/") for folder in self._task.files)
                scores[path] = names.get(PurePosixPath(path).stem, 0)
                if in_folder:
                    scores[path] += _IN_TESTS
        for path in paths_in(errors, self._visible):
            if path in self._visible:
                scores[path] += _NAMED_IN_TASK
        named = paths_in(" ".join([*self._task.files, self._task.text]), self._visible)
        for path in [*named, *self._missing_modules(errors)]:
            if path in self._visible or self._is_source(path):
                scores[path] += _NAMED_FILE
        return Counter(
            {p: n for p, n in scores.items() if n and not is_frozen(p) and p not in tests}
        )

    def _missing_modules(self, errors: str) -> list[str]:
        """The files to make for imports that fail, where they are the project's own to make."""
        prefix = "src/" if any(path.startswith("src/") for path in self._visible) else ""
        paths = []
        for module in filter(None, map(missing_module, errors.splitlines())):
            package, _, name = f"{prefix}{module.replace('.', '/')}".rpartition("/")
            in_package = "." in module and any(p.startswith(f"{package}/") for p in self._visible)
            in_package &= not name.startswith("_")  # such as _version, which a build makes
            if in_package or name in names_in(self._task.text):
                paths.append(str(PurePosixPath(package, f"{name}.py")))
        return paths

    async def _definitions(self, names: Collection[str]) -> list[tuple[str, str]]:
        """The source files that define any of the names, with the name."""
        if not names:
            return []
        pattern = _DEFINES.format("|".join(name for name in names if len(name) <= 60)[:3900])
        matches = (await self._ferrum.coding.grep(pattern=pattern)).matches
        return list(
            dict.fromkeys(
                (match.path, definition[1])
                for match in matches
                if match.path in self._visible and self._is_source(match.path)
                if (definition := re.search(pattern, match.text)) and definition[1] in names
            )
        )

    async def _called_by(self, found: list[tuple[str, str]], weights: dict[str, int]) -> list[str]:
        """The fault may be in something that the likeliest function calls."""
        if not found:
            return []
        path, name = max(found, key=lambda definition: weights[definition[1]])
        source = SourceFile(path, await self._read(path) or "").python
        calls = re.findall(r"(\w+)\(", source.excerpt([name]) if source else "", re.ASCII)
        return [call for call in dict.fromkeys(calls) if call not in weights][:_MAX_NAMES]

    async def _test_source(self, failures: Sequence[TestResult]) -> str:
        excerpts = []
        for path in dict.fromkeys(f.path for f in failures[:3] if f.path in self._visible):
            file = SourceFile(path, await self._read(path) or "")
            names = [name for f in failures[:3] if f.path == path for name in names_in(f.id)]
            excerpts.append((file.python and file.python.excerpt(names)) or file.text)
        return "\n\n".join(excerpts)[: self._room // 4].strip()

    def _fitted(self, files: list[SourceFile]) -> list[SourceFile]:
        """The first file may take twice the room, since nothing can be done without it."""
        fitted: list[SourceFile] = []
        left = self._room
        for file in files:
            file.whole = len(file.text) <= left
            if len(file.shown()) <= (left if fitted else 2 * left):
                fitted.append(file)
                left -= len(file.shown())
        return fitted

    async def _read(self, path: str) -> str | None:
        return await read_text(self._ferrum, path) if path in self._visible else ""

    @staticmethod
    def _is_source(path: str) -> bool:
        return bool(_SOURCE.fullmatch(path)) and not is_frozen(path)
