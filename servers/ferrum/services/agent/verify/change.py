"""A change: its files by their role, with their texts before and after."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Self

from ferrum.services.agent.verify import roles
from ferrum.services.agent.verify.trees import Entry, Tree, Trees


@dataclass(frozen=True)
class Change:
    base: Tree
    head: Tree
    source: list[str]
    tests: list[str]
    """The changed tests, and the data that they read."""
    settings: list[str]
    """The changed files that say how tests run."""
    before: dict[str, str]
    after: dict[str, str]
    """Like `before`, it has the changed files and the code of all tests."""
    test_code: frozenset[str]

    @classmethod
    async def between(cls, base: Tree, head: Tree, trees: Trees, ran: Collection[str] = ()) -> Self:
        """`ran` has the files in which tests were found, whatever they are called."""
        paths = base.files.keys() | head.files.keys()
        changed = sorted(path for path in paths if base.files.get(path) != head.files.get(path))
        tests = {path for path in paths if roles.is_test_material(path) or path in ran}
        code = frozenset(filter(roles.is_code, tests))
        before = await trees.texts(base, {*changed, *code})
        after = {path: text for path, text in before.items() if path not in changed}
        after |= await trees.texts(head, changed)
        settings = [p for p in changed if roles.is_run_setting(p, before.get(p), after.get(p))]
        tests |= await _data_of_tests(changed, [before.get(path, "") for path in code], base, trees)
        rest = [path for path in changed if path not in settings]
        source = [path for path in rest if path not in tests]
        changed_tests = [path for path in rest if path in tests]
        return cls(base, head, source, changed_tests, settings, before, after, code)

    @property
    def empty(self) -> bool:
        return self.base.id == self.head.id

    async def with_earlier_tests(self, trees: Trees) -> Tree:
        """The new source, under the base's tests and their settings."""
        entries: dict[str, Entry | None] = {}
        for path in (*self.tests, *self.settings):
            mixed = roles.with_earlier_settings(path, self.before.get(path), self.after.get(path))
            entries[path] = await trees.entry(mixed) if mixed else self.base.files.get(path)
        return await trees.altered(self.head, entries)

    async def with_earlier_source(self, trees: Trees) -> Tree:
        return await trees.altered(self.head, {p: self.base.files.get(p) for p in self.source})


async def _data_of_tests(
    changed: list[str], tests: list[str], base: Tree, trees: Trees
) -> set[str]:
    """Files such as expected.json, which the tests name and the source doesn't."""

    def named_in(texts: Collection[str], path: str) -> bool:
        name = PurePosixPath(path).name
        return any(f'{name}"' in text or f"{name}'" in text for text in texts)

    data = [path for path in changed if path in base.files and not roles.is_code(path)]
    data = [path for path in data if not roles.is_test_material(path) and named_in(tests, path)]
    if not data:
        return set()
    code = [path for path in base.files if roles.is_code(path) and not roles.is_test_material(path)]
    source = (await trees.texts(base, code)).values()
    return {path for path in data if not named_in(source, path)}
