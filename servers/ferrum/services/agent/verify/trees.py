"""The trees that a verification runs, made and checked out in a private clone."""

import asyncio
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ferrum.client import InvalidArgumentError, PreconditionError
from ferrum.core.text import decode
from ferrum.engines.git import Git

MAX_READ_BYTES = 2 << 20

_SUBMODULE = "160000"
_LITTER = re.compile(
    r"(^|/)((__pycache__|\.(pytest|mypy|ruff)_cache|\.hypothesis|\.?venv|node_modules)/"
    r"|\.aider[^/]*(/|$)|(\.coverage|\.DS_Store)$)"
)


class Entry(NamedTuple):
    mode: str
    blob: str
    size: int = 0


Listing = Mapping[str, Entry]


@dataclass(frozen=True)
class Tree:
    id: str
    files: Listing

    @cached_property
    def submodules(self) -> list[str]:
        return [path for path, entry in self.files.items() if entry.mode == _SUBMODULE]


async def fork_point(git: Git, base: str) -> str:
    """The commit at which HEAD left `base`, so that what `base` has gained since isn't undone."""
    named = f"{base}^{{commit}}"
    if not await git.succeeds("rev-parse", "--verify", "--quiet", "--end-of-options", named):
        latest = ("--count=5", "--sort=-committerdate", "--format=%(refname:short)", "refs/heads")
        branches = ", ".join((await git.text("for-each-ref", *latest)).split()) or "none"
        raise InvalidArgumentError(
            f"{base!r} is no branch, tag or commit here; the latest branches are {branches}. "
            "In CI, fetch the whole history first",
            field="base",
        )
    try:
        return await git.text("merge-base", "--end-of-options", base, "HEAD")
    except PreconditionError:
        raise PreconditionError(
            f"{base} and HEAD have no commit in common; in a shallow clone, `git fetch --unshallow`"
        ) from None


async def trunk(git: Git) -> str:
    """The branch that HEAD's commits are presumably meant for, if it lacks any of them."""
    for name in ("main", "master", "origin/HEAD", "@{upstream}"):
        related = await git.succeeds("merge-base", name, "HEAD")
        if related and not await git.succeeds("merge-base", "--is-ancestor", "HEAD", name):
            return name
    return ""


class Trees:
    def __init__(self, clone: Git) -> None:
        self._git = clone
        self._checked_out = ""

    async def of(self, revision: str) -> Tree:
        id = await self._git.text("rev-parse", f"{revision}^{{tree}}")
        files = {}
        for line in (await self._git.run("ls-tree", "-r", "-l", "-z", id)).split(b"\0")[:-1]:
            about, _, path = line.partition(b"\t")
            mode, _, blob, size = about.decode().split()
            files[os.fsdecode(path)] = Entry(mode, blob, int(size) if size.isdigit() else 0)
        return Tree(id, files)

    async def of_head(self) -> Tree:
        """The clone must have it checked out."""
        tree = await self.of("HEAD")
        self._checked_out = tree.id
        return tree

    async def of_index(self, index: Path) -> Tree:
        return await self.of((await self._git.run("write-tree", index=index)).decode().strip())

    async def of_working_tree(self, origin: Git) -> Tree:
        """What committing everything there would give. The clone must be at its HEAD."""
        status = ("-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=dirty")
        entries = (await origin.run("status", "--porcelain", *status)).split(b"\0")[:-1]
        paths = [os.fsdecode(entry[3:]) for entry in entries if not entry.endswith(b"/")]
        tracked = (await self.of("HEAD")).files if any(map(is_litter, paths)) else {}
        if paths := [path for path in paths if path in tracked or not is_litter(path)]:
            await asyncio.to_thread(_mirror, paths, origin.top, self._git.top)
            listed = b"".join(os.fsencode(path) + b"\0" for path in paths)
            update = ("--add", "--remove", "--replace", "-z", "--stdin")
            await self._git.run("update-index", *update, stdin=listed)
        tree = await self.of(await self._git.text("write-tree"))
        self._checked_out = tree.id
        # A submodule is empty here at any commit, so any other id stands for the one it is now at.
        moved = [path for path in paths if _is_repository(origin.top / path)]
        return await self.altered(tree, dict.fromkeys(moved, Entry(_SUBMODULE, tree.id)))

    async def altered(self, tree: Tree, entries: Mapping[str, Entry | None]) -> Tree:
        """The tree with these files in place of its own. None removes one."""
        if all(tree.files.get(path) == entry for path, entry in entries.items()):
            return tree
        index = self._git.git_dir / "other-index"
        await self._git.run("read-tree", tree.id, index=index)
        gone = Entry("0", "0" * len(tree.id))
        lines = [f"{(e or gone).mode} {(e or gone).blob}\t{path}\0" for path, e in entries.items()]
        listed = os.fsencode("".join(lines))
        await self._git.run(
            "update-index", "--replace", "-z", "--index-info", stdin=listed, index=index
        )
        return await self.of_index(index)

    async def entry(self, text: str) -> Entry:
        blob = await self._git.run("hash-object", "-w", "--stdin", stdin=text.encode())
        return Entry("100644", blob.decode().strip(), len(text.encode()))

    async def check_out(self, tree: Tree) -> None:
        if tree.id != self._checked_out:
            await self._git.run("read-tree", "-u", "--reset", tree.id)
            self._checked_out = tree.id

    async def texts(self, tree: Tree, paths: Iterable[str]) -> dict[str, str]:
        """Those of the files that the tree has, if they are text and not too long."""
        entries = {path: tree.files[path] for path in paths if path in tree.files}
        wanted = {
            p: e for p, e in entries.items() if e.mode != _SUBMODULE and e.size <= MAX_READ_BYTES
        }
        if not wanted:
            return {}
        asked = "".join(f"{entry.blob}\n" for entry in wanted.values()).encode()
        output, at, texts = await self._git.run("cat-file", "--batch", stdin=asked), 0, {}
        for path, entry in wanted.items():
            at = output.index(b"\n", at) + 1
            if text := decode(output[at : at + entry.size]):
                texts[path] = text.content.replace("\r\n", "\n")
            at += entry.size + 1
        return texts


def is_litter(path: str) -> bool:
    """Caches and toolchains, which a project with no .gitignore has lying about."""
    return bool(_LITTER.search(path))


def _is_repository(folder: Path) -> bool:
    return not folder.is_symlink() and os.path.lexists(folder / ".git")


def _mirror(paths: list[str], source: Path, target: Path) -> None:
    # All that goes, goes first, so that no copy is written through a link that was there.
    for path in paths:
        old = target / path
        if old.parent.resolve() == old.parent and (old.is_symlink() or old.is_file()):
            old.unlink()
    for path in paths:
        new, copy = source / path, target / path
        if new.parent.resolve() == new.parent and (new.is_symlink() or new.is_file()):
            if copy.parent.resolve() != copy.parent:
                raise PreconditionError(f"{path} is below a link; commit the change first")
            if copy.is_dir():
                shutil.rmtree(copy)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(new, copy, follow_symlinks=False)
