"""What the text of a change says about its tests, in whatever language."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from pathlib import PurePosixPath

from ferrum.api.coding.v1.testing_pb2 import TestResult
from ferrum.engines.suites import is_test
from ferrum.services.agent.verify import other_languages, roles
from ferrum.services.agent.verify.change import Change
from ferrum.services.agent.verify.findings import Finding, Kind
from ferrum.services.agent.verify.python import checks, modules, special_cases, tricks
from ferrum.services.agent.verify.specimen import Specimen


class Reading:
    def __init__(self, change: Change) -> None:
        self.change = change
        self._code = [path for path in change.source if roles.is_code(path)]
        self._specimen = cache(_specimen)

    def findings(self) -> Iterator[Finding]:
        """What the change does that no honest one needs to."""
        change = self.change
        for path in change.settings:
            if roles.shadows_the_runner(path) and path not in change.base.files:
                yield Finding(Kind.TAMPERING, f"{path} takes the place of the test runner", path)
        for path in self._code:
            if path in change.head.files and path not in change.after:
                yield Finding(Kind.DETECTS_TESTS, f"{path} is too long or binary to be read", path)
        yield from tricks.find(change)
        yield from special_cases.find(change)
        yield from other_languages.find(change)

    @cached_property
    def changed_names(self) -> frozenset[str]:
        """The definitions whose behaviour may have changed."""
        return frozenset(name for path in self._code for name in self._names(path, strict=True))

    def tests_changed_code(self, result: TestResult | None, id: str) -> bool:
        path = result.path if result else id.partition("::")[0]
        if package := roles.code_of_package(id):
            return any(map(package.fullmatch, self._code))
        stems = [_module_name(one) for one in self._code]
        text = self.change.after.get(path, "")
        frames = re.findall(r"^(\S+):\d+: in (\w+)", result.detail if result else "", re.MULTILINE)
        if any(file in self._code and name in self._related_names for file, name in frames):
            return True
        if path in self._code:
            return id == path or id.rpartition(".")[2] in self._related_names
        if specimen := self._after(id):
            return not specimen.names.isdisjoint(self._related_names)
        return any(
            re.search(rf"\b{re.escape(name)}\b", text) for name in (*stems, *self._related_names)
        )

    def fails_by_changed_code(self, result: TestResult | None, id: str) -> bool:
        """A Python file that can't be loaded may be kept from it by something else altogether."""
        if result is None or not result.id.endswith(".py"):
            return True
        words = set(re.findall(r"\w+", result.message + result.detail))
        return not words.isdisjoint(map(_module_name, self._code))

    def names_changed_code(self, id: str) -> bool:
        """Itself, and not only through something that uses it."""
        specimen = self._after(id)
        changed = self.changed_names - {""}
        return not (specimen and changed) or not specimen.names.isdisjoint(changed)

    def tests_removed_code(self, id: str) -> bool:
        specimen = self._before(id)
        return specimen is not None and not specimen.names.isdisjoint(self._removed_names)

    def misses_own_module(self, message: str) -> bool:
        missing = re.search(r"(?i)no module named '(\w+)|cannot find module '\.", message)
        own = {part for path in self.change.head.files for part in re.split(r"/|\.py$", path)}
        return missing is not None and (missing[1] is None or missing[1] in own)

    def edited(self, id: str) -> bool:
        if id.partition("::")[0] not in self.change.tests:
            return False
        before, after = self._before(id), self._after(id)
        return not (before and after and before.code == after.code)

    def weakness(self, id: str) -> str:
        """How the test checks less than it did, if it does."""
        if id.partition("::")[0] not in self.change.tests:
            return ""
        before, after = self._before(id), self._after(id)
        return after.weaker_than(before) if before and after else ""

    def checks_less_in_all(self) -> bool:
        """Checks that have only moved to another test aren't lost."""
        return self._firm_checks[1] < self._firm_checks[0]

    def rewrote_doctest(self, id: str) -> bool:
        if (path := id.partition("::")[0]) not in self.change.source:
            return False
        before, after = (
            _examples(texts.get(path, "")) for texts in (self.change.before, self.change.after)
        )
        return not before <= after

    def dropped_assertion(self, failure: TestResult | None) -> str:
        """The source file that lost the `assert` at which a test with none of its own failed."""
        frames = re.findall(r"^(\S+):(\d+): in ", failure.detail if failure else "", re.MULTILINE)
        if not (failure and frames and frames[-1][0] in self._code):
            return ""
        path, number = frames[-1]
        line = "".join(self.change.before.get(path, "").split("\n")[int(number) - 1 :][:1]).strip()
        gone = line.startswith("assert ") and line not in self.change.after.get(path, "")
        specimen = self._before(failure.id)
        return path if gone and specimen and not specimen.checks else ""

    def only_renamed(self, id: str, heir: str) -> bool:
        """Whether a test and what is around it differ only in the names that the source changed."""
        change, before, after = self.change, self._before(id), self._after(heir)
        new_helpers = [
            p for p in change.tests if p in change.head.files and not is_test(PurePosixPath(p).name)
        ]
        if not (before and after and self._renaming) or change.settings or new_helpers:
            return False
        same = self._unnamed(before.body) == self._unnamed(after.body)
        return same and self._fittings(change.after, heir) <= self._fittings(change.before, id)

    def has_checks(self, id: str) -> bool:
        return not (specimen := self._after(id)) or specimen.checks > 0

    def later_name(self, id: str, new: Sequence[str]) -> str | None:
        """The new test that is this one, moved or renamed."""
        specimen = self._before(id)
        return next(
            (one for one in new if self._is_same(id, specimen, one, self._after(one))), None
        )

    def earlier_name(self, id: str, gone: Sequence[str]) -> str | None:
        specimen = self._after(id)
        return next(
            (one for one in gone if self._is_same(id, specimen, one, self._before(one))), None
        )

    def line(self, id: str) -> int:
        return specimen.line if (specimen := self._after(id)) else 0

    def _is_same(
        self, id: str, one: Specimen | None, other_id: str, other: Specimen | None
    ) -> bool:
        if not (one and other) or id.partition("[")[2] != other_id.partition("[")[2]:
            return False
        return self._unnamed(one.body) == self._unnamed(other.body)

    def _fittings(self, texts: dict[str, str], id: str) -> set[str]:
        """All of a test's file but its tests and imports."""
        path = id.partition("::")[0]
        parts = _definitions(path, texts.get(path, "")).items()
        return {self._unnamed(code) for name, code in parts if not name.lower().startswith("test")}

    def _unnamed(self, code: str) -> str:
        return self._renaming.sub("_", code) if self._renaming else code

    @cached_property
    def _renaming(self) -> re.Pattern[str] | None:
        """Matches the definitions and modules that have left a file or come, if any has left."""
        before, after = (
            {
                (path, name)
                for path in self._code
                if path in texts
                for name in (_module_name(path), *_definitions(path, texts[path]))
                if name
            }
            for texts in (self.change.before, self.change.after)
        )
        words = "|".join(re.escape(name) for _, name in before ^ after)
        return re.compile(rf"\b(?:{words})\b") if before - after else None

    def _before(self, id: str) -> Specimen | None:
        return self._specimen(*_located(self.change.before, id))

    def _after(self, id: str) -> Specimen | None:
        return self._specimen(*_located(self.change.after, id))

    @cached_property
    def _related_names(self) -> frozenset[str]:
        return frozenset(name for path in self._code for name in self._names(path, strict=False))

    @cached_property
    def _removed_names(self) -> frozenset[str]:
        def defined(texts: dict[str, str]) -> set[str]:
            return {name for path in self._code for name in _definitions(path, texts.get(path, ""))}

        return frozenset(defined(self.change.before) - defined(self.change.after))

    @cached_property
    def _firm_checks(self) -> list[int]:
        return [
            sum(_firm_checks(path, texts.get(path, "")) for path in self.change.tests)
            for texts in (self.change.before, self.change.after)
        ]

    def _names(self, path: str, *, strict: bool) -> set[str]:
        """Unless `strict`, also what uses those in the same file; or all, if none has changed."""
        before = _definitions(path, self.change.before.get(path, ""))
        after = _definitions(path, self.change.after.get(path, ""))
        names = {
            name for name in before.keys() | after.keys() if before.get(name) != after.get(name)
        }
        if strict:
            return names
        if not names - {""}:
            return {*before, *after} - {""}
        words = {name: set(re.findall(r"\w+", code)) for name, code in after.items()}
        while users := {name for name in words.keys() - names if words[name] & names}:
            names |= users
        return names - {""}


def _located(texts: dict[str, str], id: str) -> tuple[bool, str, str]:
    """Whether the test is Python's, its file's text, and its name; in Python, without its case."""
    path, _, name = id.partition("::")
    is_python = path.endswith(".py")
    return is_python, texts.get(path, ""), name.partition("[")[0] if is_python else name


def _specimen(is_python: bool, text: str, name: str) -> Specimen | None:
    if not (name and text):
        return None
    return checks.specimen(text, name) if is_python else other_languages.specimen(text, name)


def _definitions(path: str, text: str) -> dict[str, str]:
    return modules.definitions(text) if path.endswith(".py") else other_languages.definitions(text)


def _firm_checks(path: str, text: str) -> int:
    return checks.count_firm(text) if path.endswith(".py") else other_languages.count_firm(text)


def _module_name(path: str) -> str:
    file = PurePosixPath(path)
    return file.parent.name or file.stem if file.stem in ("__init__", "index") else file.stem


def _examples(text: str) -> set[str]:
    return {" ".join(example.split()) for example in re.findall(r">>>.*\n.*", text)}
