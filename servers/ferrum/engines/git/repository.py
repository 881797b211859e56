"""A working tree, and the git commands that run in it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ferrum.client import CallContext
from ferrum.client.errors import PermissionDeniedError, PreconditionError
from ferrum.core.workspace import find_program
from ferrum.engines.git import hardening
from ferrum.engines.git.hardening import Overrides, Setting
from ferrum.engines.git.process import Outcome, execute

# Any other command may start git in a submodule, under that submodule's configuration.
_BLIND_TO_SUBMODULES = frozenset(
    {"cat-file", "check-attr", "clone", "config", "diff-tree", "for-each-ref", "hash-object"}
    | {"ls-tree", "merge-base", "rev-list", "rev-parse", "symbolic-ref", "update-index"}
    | {"update-ref", "write-tree"}
)
_GITLINK = re.compile(rb"\x00160000 [^\t]*\t([^\x00]*)")


@dataclass(frozen=True)
class Git:
    """Runs commands at the top of a working tree.

    No hook runs, nor any program that the repository or one inside it names. Only `clone` and
    `fetch` reach another repository, and only on this machine.
    """

    top: Path
    git_dir: Path
    common_dir: Path
    """Differs from `git_dir` in a linked worktree."""
    _program: str
    _context: CallContext

    @classmethod
    async def open(cls, folder: Path, context: CallContext) -> Self:
        """The repository that `folder` is in.

        Raises:
            PreconditionError: There is none, or git is missing or too old.
            PermissionDeniedError: Its files or its history are somewhere else.
        """
        program = _program(context)
        folder = Path(os.path.realpath(folder))
        # Git's own search would also take a folder of ordinary files for a bare repository.
        top = next((up for up in (folder, *folder.parents) if os.path.lexists(up / ".git")), None)
        if top is None:
            raise PreconditionError(f"{folder} is not in a git repository; run `git init` there")
        query = ("--path-format=absolute", "--show-toplevel", "--git-dir", "--git-common-dir")
        found = await execute(
            [program, "rev-parse", *query], top, hardening.base_environment(context)
        )
        if found.code:
            raise PreconditionError(f"{top} is not a usable git repository: {found.message}")
        # A git too old to know this option echoes it, and would ignore the overrides too.
        if found.stdout.startswith(b"--path-format"):
            raise PreconditionError(f"{program} is too old; install git 2.31 or later")
        paths = [Path(os.path.realpath(os.fsdecode(line))) for line in found.stdout.splitlines()]
        if len(paths) != 3 or paths[0] != top:
            raise PermissionDeniedError(
                f"git puts the working tree of {top} at {paths[0]}; "
                "unset core.worktree, or repair its .git"
            )
        git = cls(top, paths[1], paths[2], program, context)
        if not await git._owns_its_history():
            raise PermissionDeniedError(
                f"{top / '.git'} leads to {git.common_dir}, which is outside the roots and doesn't "
                "name this working tree; run `git worktree repair`, or add that folder as a root"
            )
        return git

    @classmethod
    async def create(cls, folder: Path, context: CallContext) -> Self:
        """An empty repository in a new folder."""
        folder.mkdir()
        command = [_program(context), "init", "--quiet", "--template=", "--initial-branch=main"]
        await execute(command, folder, hardening.base_environment(context))
        return await cls.open(folder, context)

    async def run(
        self,
        *args: str,
        stdin: bytes | None = None,
        index: Path | None = None,
        tree: Path | None = None,
    ) -> bytes:
        """A command's output. `index` and `tree` stand in for its own index and working tree.

        Raises:
            PreconditionError: The command failed; the message is git's.
        """
        places = {"GIT_INDEX_FILE": index, "GIT_WORK_TREE": tree}
        variables = {name: str(path) for name, path in places.items() if path}
        outcome = await self._attempt(args, stdin or b"", variables)
        if outcome.code:
            raise PreconditionError(f"git {args[_command_at(args)]} failed: {outcome.message}")
        return outcome.stdout

    async def text(self, *args: str) -> str:
        """A command's output as text, without its last line end."""
        return (await self.run(*args)).decode(errors="replace").removesuffix("\n")

    async def succeeds(self, *args: str) -> bool:
        """Whether a command exits with 0."""
        return (await self._attempt(args, b"", {})).code == 0

    async def settings(self) -> list[Setting]:
        """The configuration as plain git would see it, in the order read."""
        return await self._settings_in(self.top)

    async def overrides(self) -> Overrides:
        """What is overruled in this repository's own configuration."""
        return hardening.overrule(await self.settings())

    async def _attempt(
        self, args: tuple[str, ...], stdin: bytes, variables: dict[str, str]
    ) -> Outcome:
        at = _command_at(args)
        command = args[at]
        # Read afresh each time: a command may change a file that the configuration includes.
        settings = await self.settings()
        if command not in _BLIND_TO_SUBMODULES:
            settings += await self._submodule_settings(self.top, variables)
        variables |= hardening.command_environment(command, hardening.overrule(settings))
        options = hardening.command_options(command)
        return await self._execute(
            (*args[: at + 1], *options, *args[at + 1 :]), self.top, variables, stdin
        )

    async def _settings_in(self, folder: Path) -> list[Setting]:
        listed = await self._execute(hardening.LIST_SETTINGS, folder, {})
        if listed.code:
            raise PreconditionError(f"git can't read its settings in {folder}: {listed.message}")
        return list(hardening.parse_settings(listed.stdout, folder, self._context))

    async def _submodule_settings(self, folder: Path, variables: dict[str, str]) -> list[Setting]:
        variables = variables | hardening.command_environment("ls-files", Overrides())
        listed = await self._execute(("ls-files", "--stage", "-z"), folder, variables)
        if listed.code:
            raise PreconditionError(f"git can't read the index of {folder}: {listed.message}")
        settings: list[Setting] = []
        for name in dict.fromkeys(_GITLINK.findall(b"\0" + listed.stdout)):
            submodule = folder / os.fsdecode(name)
            if (
                os.path.lexists(submodule / ".git")
                and Path(os.path.realpath(submodule)) == submodule
            ):
                # Opening it checks that its own submodules are where its index says.
                await self.open(submodule, self._context)
                settings += await self._settings_in(submodule)
                settings += await self._submodule_settings(submodule, {})
        return settings

    async def _execute(
        self, args: tuple[str, ...], folder: Path, variables: dict[str, str], stdin: bytes = b""
    ) -> Outcome:
        environment = hardening.base_environment(self._context) | variables
        return await execute([self._program, *args], folder, environment, stdin)

    async def _owns_its_history(self) -> bool:
        """Whether the history is in reach, or else names this working tree as its own."""
        if all(
            folder.is_relative_to(self.top / ".git") or self._context.reaches(folder)
            for folder in (self.git_dir, self.common_dir)
        ):
            return True
        if self.git_dir.parent == self.common_dir / "worktrees":
            record = self.git_dir / "gitdir"
            named = os.fsdecode(record.read_bytes()).rstrip("\r\n") if record.is_file() else ""
            return Path(os.path.realpath(self.git_dir / named)) == self.top / ".git"
        # A submodule's history is kept by its parent. `open` has checked where this setting leads.
        return self.git_dir == self.common_dir and await self.succeeds(
            "config", "--local", "--no-includes", "core.worktree"
        )


def _program(context: CallContext) -> str:
    if (program := find_program("git", context)) is None:
        raise PreconditionError("git is not on the PATH; install git 2.31 or later")
    return program


def _command_at(args: tuple[str, ...]) -> int:
    at = 0
    while args[at] == "-c":
        at += 2
    if args[at].startswith("-"):
        raise ValueError(f"only -c may come before git's command, not {args[at]}")
    return at
