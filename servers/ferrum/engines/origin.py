"""The user's repository. Clones go out of it, and only finished branches come back."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Self

from ferrum.api.agent.v1.agent_pb2 import Task
from ferrum.client import CallContext, PreconditionError
from ferrum.engines.git import Git
from ferrum.engines.repository import repository_keys

_FALLBACK_IDENTITY = {"user.name": "Ferrum", "user.email": "ferrum@localhost"}
_EXCERPT = "work"


@dataclass(frozen=True)
class Clone:
    git: Git
    context: CallContext
    """Has the clone as its only root."""
    start: str
    """The commit that the work starts from."""
    files: frozenset[str]
    """The files of that commit."""

    @property
    def folder(self) -> Path:
        return self.git.top

    async def holds(self, commit: str) -> bool:
        return await self.git.succeeds("merge-base", "--is-ancestor", commit, "HEAD")

    async def merge(self, work: Task) -> None:
        options = ("--quiet", "--ff", "-m", f"Merge {work.branch}")
        try:
            await self.git.run("merge", *options, work.commit)
        except PreconditionError:
            if not (files := await self.git.text("diff", "--name-only", "--diff-filter=U")):
                raise
            raise PreconditionError(
                f"{work.id} conflicts in {', '.join(files.splitlines()[:5])}; merge {work.branch} "
                "by hand, or delete it and run the task again after the work that it conflicts with"
            ) from None


@dataclass(frozen=True)
class Origin:
    git: Git
    context: CallContext
    key: str
    base: str
    """The commit that was checked out when the run began."""

    @classmethod
    async def open(cls, folder: Path, context: CallContext) -> Self:
        git = await Git.open(folder, context)
        if git.top != folder:
            raise PreconditionError(f"{folder} is not the top of a repository; that is {git.top}")
        if not await git.succeeds("rev-parse", "--verify", "--quiet", "HEAD"):
            raise PreconditionError(f"{folder} has no commit yet; make one to start from")
        key, *_ = await repository_keys(folder, context)
        return cls(git, context, key, await git.text("rev-parse", "HEAD"))

    @property
    def folder(self) -> Path:
        return self.git.top

    async def at(self, commit: str) -> Self:
        if not await self.git.succeeds("cat-file", "-e", f"{commit}^{{commit}}"):
            raise PreconditionError(f"the run began at {commit[:12]}, which is gone; begin anew")
        return replace(self, base=commit)

    async def tip(self, branch: str) -> str:
        """Empty if there is no such branch."""
        return await self.git.text("for-each-ref", "--format=%(objectname)", f"refs/heads/{branch}")

    async def holds(self, commit: str) -> bool:
        return await self.git.succeeds("merge-base", "--is-ancestor", commit, self.base)

    async def files(self) -> list[str]:
        return _names(await self.git.run("ls-tree", "-r", "--name-only", "-z", self.base))

    async def identity(self) -> dict[str, str]:
        """The settings that say who commits."""
        own = {setting.key: setting.value for setting in await self.git.settings()}
        return {key: own.get(key) or fallback for key, fallback in _FALLBACK_IDENTITY.items()}

    async def notes(self) -> list[str]:
        """What the user has here that a clone won't have."""
        entries = _names(await self.git.run("status", "--porcelain", "-z", "--no-renames"))
        paths = [entry[3:] for entry in entries if entry[3:].lower() != "tasks.md"]
        notes = []
        if paths:
            listed = ", ".join(paths[:3]) + (f" and {len(paths) - 3} more" if paths[3:] else "")
            notes.append(f"Tasks start from the last commit, without the changes to {listed}.")
        if (self.folder / ".gitmodules").exists():
            notes.append("Submodules are empty in a task's clone, so tests that need them fail.")
        return notes

    async def awaits_merge(self, work: Task, below: Sequence[str]) -> bool:
        """Whether earlier work is on its branch as it was left, with its tests unchanged since.

        It must also be built on the commits `below`.
        """
        if (tip := await self.tip(work.branch)) != work.commit or await self.holds(tip):
            return False
        for commit in below:
            if not await self.git.succeeds("merge-base", "--is-ancestor", commit, tip):
                return False
        if not work.tests:
            return True
        files = sorted({f":(literal){test.partition('::')[0]}" for test in work.tests})
        return await self.git.succeeds("diff", "--quiet", f"{tip}...{self.base}", "--", *files)

    @asynccontextmanager
    async def clone(self, folder: Path, prerequisites: Sequence[Task]) -> AsyncIterator[Clone]:
        """A private clone at the base, with the commits of earlier tasks merged in."""
        async with self._copy(self.git, folder, "--no-checkout") as git:
            await git.run("checkout", "--quiet", "-B", "ferrum-task", self.base)
            clone = await self._furnished(git)
            for work in prerequisites:
                await clone.merge(work)
            yield await self._furnished(git) if prerequisites else clone

    @asynccontextmanager
    async def excerpt(
        self, folder: Path, clone: Clone, commit: str, depth: int
    ) -> AsyncIterator[Clone]:
        """A clone of a clone, with no object but those of `commit` and its last ancestors."""
        await clone.git.run("update-ref", f"refs/heads/{_EXCERPT}", commit)
        if any((self.git.common_dir / "objects/pack").glob("*.promisor")):
            depth = 1  # a partial clone lacks the files of earlier commits
        options = ("--no-local", "--no-tags", f"--depth={depth}", f"--branch={_EXCERPT}")
        async with self._copy(clone.git, folder, *options) as git:
            await git.run("remote", "remove", "origin")
            yield await self._furnished(git)

    @asynccontextmanager
    async def _copy(self, source: Git, folder: Path, *options: str) -> AsyncIterator[Git]:
        try:
            options = ("--quiet", "--template=", "--origin=origin", *options)
            await source.run("clone", *options, "--", str(source.top), str(folder))
            git = await Git.open(folder, self.context.in_clone(folder, self.folder))
            for key, value in (await self.identity()).items():
                await git.run("config", "--", key, value)
            yield git
        finally:
            await asyncio.shield(asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True))

    async def _furnished(self, git: Git) -> Clone:
        files = frozenset(_names(await git.run("ls-files", "-z")))
        await self._copy_built_modules(git, files)
        context = self.context.in_clone(git.top, self.folder)
        return Clone(git, context, await git.text("rev-parse", "HEAD"), files)

    async def _copy_built_modules(self, clone: Git, files: frozenset[str]) -> None:
        """Bring the ignored modules that a build left in a package, such as `_version.py`."""
        ignored = ("--others", "--ignored", "--exclude-standard", "--directory", "-z")
        for name in _names(await self.git.run("ls-files", *ignored)):
            source, package = self.folder / name, f"{name.rpartition('/')[0]}/__init__.py"
            is_module = name.endswith((".py", ".so")) and package in files and name not in files
            # Only what the clone ignores too, so that none of it is ever committed.
            if (
                is_module
                and source.is_file()
                and not source.is_symlink()
                and await clone.succeeds("check-ignore", "--quiet", "--", name)
            ):
                await asyncio.to_thread(shutil.copyfile, source, clone.top / name)

    async def adopt(self, clone: Clone, task_id: str) -> str:
        """Fetch the clone's work to a new branch, and return its name. No branch is moved."""
        refs = await self.git.text("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads")
        branch = next(_free_names(task_id, refs.lower().splitlines()))
        await self._fetch(clone, f"HEAD:refs/heads/{branch}")
        return branch

    async def branch_ending(self, trailers: str) -> tuple[str, str] | None:
        """The branch of Ferrum's, with its tip, whose last message ends like this."""
        shape = "--format=%(refname:lstrip=2) %(objectname) %(contents)%00"
        listed = await self.git.text(
            "for-each-ref", shape, "refs/heads/ferrum*", "refs/heads/ferrum"
        )
        for entry in listed.split("\0"):
            if entry.rstrip().endswith(trailers):
                branch, commit, _ = entry.lstrip().split(" ", 2)
                return branch, commit
        return None

    async def advance_to(self, clone: Clone) -> None:
        """Move the current branch forward to the clone's HEAD, unless that would lose anything."""
        await self._fetch(clone, "HEAD")
        if await self.git.text("rev-parse", "HEAD") != self.base:
            raise PreconditionError("the branch moved while the merge was tested; merge again")
        options = ("--quiet", "--ff-only", "--no-overwrite-ignore", "--no-autostash")
        await self.git.run("merge", *options, await clone.git.text("rev-parse", "HEAD"))

    async def _fetch(self, clone: Clone, refspec: str) -> None:
        options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-prune")
        await self.git.run("fetch", *options, "--", str(clone.folder), refspec)


def _free_names(task_id: str, branches: list[str]) -> Iterator[str]:
    # A name can't be both a branch and a folder of branches.
    stem = f"ferrum-{task_id}" if "ferrum" in branches else f"ferrum/{task_id}"
    for number in count(1):
        name = stem if number == 1 else f"{stem}-{number}"
        if not any(f"{branch}/".startswith(f"{name}/") for branch in branches):
            yield name


def _names(listing: bytes) -> list[str]:
    return listing.decode(errors="replace").split("\0")[:-1]
