"""The user's repository. Clones go out of it, and only finished branches come back."""

import asyncio
import shutil
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Self

from ferrum.api.agent.v1.agent_pb2 import Task
from ferrum.client import CallContext, PreconditionError
from ferrum.engines.git import Git
from ferrum.engines.repository import repository_keys

_FALLBACK_IDENTITY = {"user.name": "Ferrum", "user.email": "ferrum@localhost"}


@dataclass(frozen=True)
class Clone:
    """Where one task is worked."""

    context: CallContext
    """Has the clone as its only root."""
    start: str
    """The commit that the work starts from."""
    files: frozenset[str]
    """The files of that commit."""

    @property
    def folder(self) -> Path:
        return self.context.roots[0]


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
            raise PreconditionError(
                f"{folder} is not the top of a repository; run in {git.top}, or `git init` here"
            )
        if not await git.succeeds("rev-parse", "--verify", "--quiet", "HEAD"):
            raise PreconditionError(f"{folder} has no commit yet; make one to start from")
        key, *_ = await repository_keys(folder, context)
        return cls(git, context, key, await git.text("rev-parse", "HEAD"))

    @property
    def folder(self) -> Path:
        return self.git.top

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

    async def awaits_merge(self, work: Task) -> bool:
        """Whether earlier work is on its branch as it was left, with its tests unchanged since."""
        tip = await self.git.text(
            "for-each-ref", "--format=%(objectname)", f"refs/heads/{work.branch}"
        )
        if tip != work.commit or await self.git.succeeds(
            "merge-base", "--is-ancestor", tip, self.base
        ):
            return False
        files = sorted({f":(literal){test.partition('::')[0]}" for test in work.tests})
        return await self.git.succeeds("diff", "--quiet", f"{tip}...{self.base}", "--", *files)

    @asynccontextmanager
    async def clone(self, folder: Path, prerequisites: Sequence[str]) -> AsyncIterator[Clone]:
        """A private clone at the base, with the commits of earlier tasks merged in."""
        context = self.context.in_clone(folder, self.folder)
        try:
            options = ("--quiet", "--no-checkout", "--template=")
            await self.git.run("clone", *options, "--", str(self.folder), str(folder))
            git = await Git.open(folder, context)
            own = {setting.key: setting.value for setting in await self.git.settings()}
            for key, fallback in _FALLBACK_IDENTITY.items():
                await git.run("config", "--", key, own.get(key) or fallback)
            await git.run("checkout", "--quiet", "-B", "ferrum-task", self.base)
            for commit in prerequisites:
                if not await git.succeeds("merge", "--quiet", "--ff", "--no-edit", commit):
                    raise PreconditionError("the work of the tasks that it waits for doesn't merge")
            files = frozenset(_names(await git.run("ls-files", "-z")))
            await self._copy_built_modules(git, files)
            yield Clone(context, await git.text("rev-parse", "HEAD"), files)
        finally:
            await asyncio.shield(asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True))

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
        await self.git.run(
            *("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-prune"),
            *("--", str(clone.folder), f"HEAD:refs/heads/{branch}"),
        )
        return branch


def _free_names(task_id: str, branches: list[str]) -> Iterator[str]:
    # A name can't be both a branch and a folder of branches.
    stem = f"ferrum-{task_id}" if "ferrum" in branches else f"ferrum/{task_id}"
    for number in count(1):
        name = stem if number == 1 else f"{stem}-{number}"
        if not any(f"{branch}/".startswith(f"{name}/") for branch in branches):
            yield name


def _names(listing: bytes) -> list[str]:
    return listing.decode(errors="replace").split("\0")[:-1]
