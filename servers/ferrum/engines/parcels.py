"""How a workspace reaches another node: as git packs, in the database that they share.

A parcel is up to three packs: the history as it was when first sent, the commits since, and what
isn't committed. So sending a repository again costs only what has changed. What git ignores stays.
"""

import asyncio
import hashlib
import os
import re
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from ferrum.client import (
    CallContext,
    FerrumError,
    LimitExceededError,
    NotFoundError,
    PreconditionError,
)
from ferrum.core.nodes import node_name, place_for
from ferrum.core.settings import Settings
from ferrum.core.trees import remove_tree
from ferrum.engines.git import Git
from ferrum.engines.packs import Packs
from ferrum.engines.repository import repository_keys

MAX_PACK_BYTES = 1 << 30
MAX_LOOSE_FILES, MAX_LOOSE_BYTES = 10_000, 64 << 20
"""Of what isn't committed."""
CACHE = "packs"


class Parcels:
    def __init__(self, settings: Settings) -> None:
        self._settings, self.packs = settings, Packs(settings)

    async def send(self, context: CallContext, commit: str = "") -> str:
        """Names a parcel of the only root: at that commit, or else as it is now."""
        (folder,) = context.roots
        if self._settings.home.is_relative_to(folder) and not commit:
            raise PreconditionError(f"{folder} holds Ferrum's own data")
        place = os.fsencode(f"{node_name(self._settings)}:{folder}")
        source = hashlib.sha256(place).hexdigest()[:32]
        origin = await Git.open(folder, context) if os.path.lexists(folder / ".git") else None
        if origin and (origin.common_dir / "lfs/objects").exists():
            raise PreconditionError(f"{folder} keeps files in Git LFS")
        head = commit or (await origin.text("rev-parse", "HEAD") if origin else "")
        changed = await _changed(origin) if origin and not commit else []
        if origin and not changed and await self.packs.renew(source, head):
            return f"{source}:{head}:"
        async with self._empty_repository(context) as git:
            if origin:
                borrowed = git.git_dir / "objects/info/alternates"
                borrowed.write_bytes(os.fsencode(origin.common_dir / "objects"))
                await self._put(git, source, head, await self._earlier(git, source))
                await git.run("read-tree", head)
            else:
                others = ("ls-files", "--others", "--exclude-standard", "-z")
                changed = (await git.run(*others, tree=folder)).split(b"\0")[:-1]
            tree = ""
            if changed or not origin:
                tree = await _tree_with(git, folder, changed)
                await self._put(git, source, f"{head}+{tree}", head)
        return f"{source}:{head}:{tree}"

    @asynccontextmanager
    async def opened(
        self, parcel: str, context: CallContext, lenders: Sequence[Path]
    ) -> AsyncIterator[CallContext]:
        """The context with a copy as its root, which borrows from a lender of the same history.

        Raises NotFoundError if the parcel is no longer kept.
        """
        if not re.fullmatch("[0-9a-f]+:[0-9a-f]*:[0-9a-f]*", parcel):
            raise NotFoundError("no copy of the repository was sent")
        source, head, tree = parcel.split(":")
        stands_for = context.stands_for or next(iter(context.roots), None)
        async with self._empty_repository(context) as git:
            for name in await self.packs.chain(source, f"{head}+{tree}" if tree else head):
                await self._bring(git, source, name)
            await git.run("read-tree", "-u", "--reset", tree or head)
            if head:
                await git.run("update-ref", "HEAD", head)
                await git.run("read-tree", "--reset", head)
            else:
                await asyncio.to_thread(remove_tree, git.git_dir)
            there = replace(context, roots=(git.top,), origin=None, stands_for=stands_for)
            yield replace(there, origin=await _same_history(there, lenders))

    async def keep(self, parcel: str) -> None:
        """For another week, as if it had been opened."""
        source, head, tree = parcel.split(":")
        await self.packs.renew(source, f"{head}+{tree}" if tree else head)

    def close(self) -> None:
        self.packs.close()

    async def _earlier(self, git: Git, source: str) -> str:
        commit = await self.packs.whole_history(source)
        return commit if commit and await git.succeeds("cat-file", "-e", commit) else ""

    async def _put(self, git: Git, source: str, name: str, base: str) -> None:
        if await self.packs.renew(source, name):
            return
        wanted = [name.rpartition("+")[2]]
        if base:
            wanted += [f"^{base}", f"^{base}^{{tree}}"]
        stdin = "".join(f"{line}\n" for line in wanted).encode()
        stem = git.git_dir / "parcel"
        made = await git.run("pack-objects", "--quiet", "--revs", str(stem), stdin=stdin)
        file = Path(f"{stem}-{made.decode().strip()}.pack")
        if file.stat().st_size > MAX_PACK_BYTES:
            raise LimitExceededError(f"its history is larger than {MAX_PACK_BYTES >> 30} GiB")
        await self.packs.put(source, name, base, file)

    async def _bring(self, git: Git, source: str, name: str) -> None:
        kept = self._settings.folder(CACHE) / f"{source}-{name}"
        there = git.git_dir / "objects/pack" / f"pack-{secrets.token_hex(20)}"
        pairs = [(Path(f"{kept}.{end}"), Path(f"{there}.{end}")) for end in ("pack", "idx")]
        with suppress(FileNotFoundError):
            for cached, own in pairs:
                os.link(cached, own)
                os.utime(cached)
            return
        pack = Path(f"{there}.pack")
        pack.unlink(missing_ok=True)
        await self.packs.get(source, name, pack)
        await git.run("index-pack", str(pack))
        for cached, own in pairs:
            with suppress(OSError):
                os.link(own, cached)

    @asynccontextmanager
    async def _empty_repository(self, context: CallContext) -> AsyncIterator[Git]:
        folder = await place_for(self._settings, "parcels", secrets.token_hex(6))
        try:
            yield await Git.create(folder, replace(context, roots=(folder, *context.roots)))
        finally:
            with suppress(OSError):
                await asyncio.shield(asyncio.to_thread(remove_tree, folder))


async def _changed(origin: Git) -> list[bytes]:
    if (origin.top / ".gitmodules").exists():
        raise PreconditionError(f"{origin.top} has submodules")
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=all")
    return [entry[3:] for entry in (await origin.run("status", *options)).split(b"\0")[:-1]]


async def _tree_with(git: Git, folder: Path, paths: list[bytes]) -> str:
    """The tree of the index, with those files as they are in the folder."""
    if any(path.endswith(b"/") for path in paths):
        raise PreconditionError(f"{folder} holds another repository")
    files = (folder / os.fsdecode(path) for path in paths)
    if len(paths) > MAX_LOOSE_FILES or sum(map(_size, files)) > MAX_LOOSE_BYTES:
        raise LimitExceededError(f"too much of {folder} is neither committed nor ignored")
    update = ("update-index", "--add", "--remove", "--replace", "-z", "--stdin")
    await git.run(*update, stdin=b"".join(path + b"\0" for path in paths), tree=folder)
    return await git.text("write-tree")


def _size(file: Path) -> int:
    return file.lstat().st_size if os.path.lexists(file) else 0


async def _same_history(context: CallContext, lenders: Sequence[Path]) -> Path | None:
    for lender in lenders:
        with suppress(FerrumError):
            key, *_ = await repository_keys(context.roots[0], context)
            if key in await repository_keys(lender, replace(context, roots=(lender,))):
                return lender
    return None
