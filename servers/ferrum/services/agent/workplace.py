"""The two clones of a task.

The executor works at the desk, which has nothing that is held out. Its work is tested and committed
on the bench, which it never sees. Git only ever reads the desk with the bench's own settings.
"""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.engines.origin import Clone, Origin
from ferrum.services.agent.held_out import Check, held_out_paths
from ferrum.services.agent.screening import screen
from ferrum.services.agent.task_list import Task, is_task_list
from ferrum.services.agent.verify.roles import is_code
from ferrum.services.agent.verify.trees import Tree, Trees, is_litter

_HISTORY = 200
"""How many commits the desk has, if nothing is held out."""


@dataclass(frozen=True)
class Work:
    """The desk at one moment."""

    tree: Tree
    left_out: Sequence[str] = ()
    faults: Sequence[str] = ()


@dataclass
class Workplace:
    bench: Clone
    desk: Clone
    trees: Trees
    start: Tree
    shown: Tree
    """`start` as the desk has it."""
    check: Check
    held_out: Collection[str]

    async def look(self) -> Work:
        await self.trees.check_out(self.shown)
        index = self._fresh_index()
        changed = await self._list(index, "--modified", "--others")
        changed = [path for path in changed if path not in self.held_out and not is_task_list(path)]
        screening = await asyncio.to_thread(
            screen, changed, self.desk.folder, self.shown, self.bench.folder, self.desk.context
        )
        listed = b"".join(os.fsencode(path) + b"\0" for path in screening.kept)
        update = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
        await self._at_desk(*update, index=index, stdin=listed)
        tree = await self.trees.of_index(index)
        ignored = [
            f"{path} is left out: .gitignore keeps it out of git"
            for path in await self._list(index, "--others", "--ignored", "--directory")
            if is_code(path) and not (self.bench.folder / path).exists()
        ]
        return Work(tree, [*screening.left_out, *ignored], screening.faults)

    async def patch(self, tree: Tree) -> bytes:
        return await self.bench.git.run("diff-tree", "-p", "--binary", self.shown.id, tree.id)

    async def restore(self, patch: bytes) -> None:
        """Put work back on an untouched desk."""
        index = self._fresh_index()
        apply = ("apply", "--cached", "--whitespace=nowarn")
        await self.bench.git.run(*apply, index=index, stdin=patch)
        tree = await self.trees.of_index(index)
        await self._at_desk("read-tree", "-u", "--reset", tree.id, index=self._fresh_index())

    async def whole(self, tree: Tree) -> Tree:
        """A tree of the desk's, with what was held out."""
        missing = self.start.files.keys() - self.shown.files.keys()
        return await self.trees.altered(tree, {path: self.start.files[path] for path in missing})

    async def commit(self, tree: Tree, message: str) -> str:
        await self.trees.check_out(await self.whole(tree))
        options = ("--quiet", "--cleanup=whitespace", "--file=-")
        await self.bench.git.run("commit", *options, stdin=message.replace("\0", "").encode())
        return await self.bench.git.text("rev-parse", "HEAD")

    async def note_untouched_desk(self) -> None:
        index = self.bench.git.git_dir / "desk-index"
        await self._at_desk("read-tree", self.shown.id, index=index)
        await self._at_desk("update-index", "-q", "--refresh", index=index)

    def _fresh_index(self) -> Path:
        # With its time, by which git knows which files it must read to be sure.
        folder = self.bench.git.git_dir
        return Path(shutil.copy2(folder / "desk-index", folder / "work-index"))

    async def _list(self, index: Path, *which: str) -> list[str]:
        listed = await self._at_desk("ls-files", "-z", "--exclude-standard", *which, index=index)
        paths = dict.fromkeys(map(os.fsdecode, listed.split(b"\0")[:-1]))
        own = (path for path in paths if path in self.shown.files or not is_litter(path))
        return [path for path in own if not path.endswith("/")]

    async def _at_desk(self, *args: str, index: Path, stdin: bytes | None = None) -> bytes:
        return await self.bench.git.run(*args, index=index, stdin=stdin, tree=self.desk.folder)


@asynccontextmanager
async def open_workplace(
    origin: Origin,
    folder: Path,
    prerequisites: Sequence[pb.Task],
    task: Task,
    tasks: Sequence[Task],
) -> AsyncIterator[Workplace]:
    """The checks of all `tasks` are held out, since an agent may remember one task in the next."""
    async with origin.clone(folder.with_suffix(".bench"), prerequisites) as bench:
        trees = Trees(bench.git)
        shown = start = await trees.of_head()
        check = Check.of(task, origin.folder, bench.folder, bench.files)
        held_out = held_out_paths(tasks, task, origin.folder, bench.files)
        commit = bench.start
        if any(other.check for other in tasks):
            hidden = [path for path in start.files if path in held_out or is_task_list(path)]
            shown = await trees.altered(start, dict.fromkeys(hidden))
            commit = await bench.git.text("commit-tree", "--no-gpg-sign", "-m", "Start", shown.id)
        async with origin.excerpt(folder, bench, commit, _HISTORY) as desk:
            place = Workplace(bench, desk, trees, start, shown, check, held_out)
            await place.note_untouched_desk()
            yield place
