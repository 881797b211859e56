"""What the text of a change says about its tests, in whatever language."""

import re
from collections import defaultdict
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
from ferrum.services.agent.verify.trees import Tree


class Reading:
    def __init__(self, change: Change) -> None:
        self.change = change
        self._code = [path for path in change.source if roles.is_code(path)]
        self._specimen = cache(_specimen)
        self._fittings = cache(self._fittings_of)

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
        paths = self.change.head.files.keys() - self.change.head.submodules
        own = {part for path in paths for part in re.split(r"/|\.py$", path)}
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

    def rewrote_assertion(self, id: str) -> bool:
        before, after = self._before(id), self._after(id)
        return bool(before and after and before.assertions - after.assertions)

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
        before, after = self._before(id), self._after(heir)
        if not (before and after and self._renamed_words and self._helpers_are_the_same):
            return False
        earlier, later = (
            self._fittings(path := one.partition("::")[0], texts.get(path, ""))
            for one, texts in ((id, self.change.before), (heir, self.change.after))
        )
        return self._unnamed(before.body) == self._unnamed(after.body) and later <= earlier

    def has_checks(self, id: str) -> bool:
        return not (specimen := self._after(id)) or specimen.checks > 0

    def later_names(self, gone: Sequence[str], new: Sequence[str]) -> dict[str, str]:
        """For each test that was only moved or renamed, the new one that it is."""
        return self._paired(gone, self.change.before, new, self.change.after)

    def earlier_names(self, new: Sequence[str], gone: Sequence[str]) -> dict[str, str]:
        return self._paired(new, self.change.after, gone, self.change.before)

    def line(self, id: str) -> int:
        return specimen.line if (specimen := self._after(id)) else 0

    def _paired(
        self,
        ids: Sequence[str],
        texts: dict[str, str],
        others: Sequence[str],
        other_texts: dict[str, str],
    ) -> dict[str, str]:
        """Of several others that read the same, a test is the one that has its name."""
        alike: defaultdict[tuple[str, str] | None, dict[str, str]] = defaultdict(dict)
        for other in others if ids else ():
            if essence := self._essence(other, other_texts):
                alike[essence].setdefault(other.partition("::")[2], other)
        return {
            id: by_name.get(id.partition("::")[2]) or next(iter(by_name.values()))
            for id in (ids if alike else ())
            if (by_name := alike.get(self._essence(id, texts)))
        }

    def _essence(self, id: str, texts: dict[str, str]) -> tuple[str, str] | None:
        """What a move leaves as it is. A test that can't be read, as an inherited one or a file
        that doesn't load, is known by its name and its whole file."""
        if specimen := self._specimen(*_located(texts, id)):
            return id.partition("[")[2], self._unnamed(specimen.body)
        path, _, name = id.partition("::")
        return (name, texts[path]) if texts.get(path) else None

    def _fittings_of(self, path: str, text: str) -> set[str]:
        """All of a file but its tests and imports."""
        parts = _definitions(path, text).items()
        return {self._unnamed(code) for name, code in parts if not name.lower().startswith("test")}

    @cached_property
    def _helpers_are_the_same(self) -> bool:
        """Whether the tests' helpers, data and settings have gained nothing but new names."""
        change = self.change
        helpers = [path for path in change.tests if not is_test(PurePosixPath(path).name)]

        def parts(tree: Tree, texts: dict[str, str]) -> Iterator[str]:
            for path in filter(tree.files.__contains__, (*helpers, *change.settings)):
                if path not in texts:
                    yield tree.files[path].blob
                elif path.endswith(".py"):
                    yield from map(self._unnamed, modules.definitions(texts[path]).values())
                else:
                    yield self._unnamed(texts[path])

        return {*parts(change.head, change.after)} <= {*parts(change.base, change.before)}

    def _unnamed(self, code: str) -> str:
        words = self._renamed_words
        return (
            re.sub(r"\w+", lambda one: "_" if one[0] in words else one[0], code) if words else code
        )

    @cached_property
    def _renamed_words(self) -> set[str]:
        """The definitions and modules that have left a file or come, if any has left."""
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
        return {name for _, name in before ^ after} if before - after else set()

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
        paths = [*self.change.tests, *filter(roles.is_code, self.change.settings)]
        return [
            sum(_firm_checks(path, texts.get(path, "")) for path in paths)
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
