"""What a job may see of this machine, whichever sandbox enforces it."""

import glob
import os
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from ferrum.client import CallContext
from ferrum.client.errors import PermissionDeniedError
from ferrum.services.runner.toolchain import Toolchain, find_toolchain

_SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /opt /nix/store /sys/devices/system/cpu"
# Not all of /etc: root owns its secrets, and needs no capability to read them.
_ETC = (
    "alternatives ld.so.* ld-musl* passwd group nsswitch.conf hosts protocols services localtime "
    "timezone os-release debian_version mime.types locale.alias terminfo fonts ssl/certs "
    "ssl/openssl.cnf pki/ca-trust crypto-policies python* perl java* maven/m2.conf maven/logging"
)
_CACHES = frozenset(
    {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox"}
)


@dataclass(frozen=True, kw_only=True)
class View:
    workspace: Path
    """The tree under test."""
    checkout: Path
    """Where the toolchain believes the project is: the workspace, or a task clone's origin."""
    toolchain: Toolchain
    borrowed: dict[Path, Path]
    """The toolchain's folders, by their place in the tree. A job never changes them."""
    git: Path | None
    """The workspace's git folder."""
    readable: tuple[Path, ...]
    hidden: tuple[Path, ...]
    """Folders that stay out of sight even if they lie inside a readable one, or the workspace."""

    def leaves_out(self, path: str) -> bool:
        """Whether a path in the tree is neither copied for a job nor counted among its changes."""
        name = os.path.basename(path)
        return name.lower() == ".git" or name in _CACHES or path in self._left_out

    @cached_property
    def _left_out(self) -> frozenset[str]:
        inside = [
            path.relative_to(tree)
            for tree in (self.workspace, self.checkout)
            for path in (*self.hidden, *self.readable)
            if tree in path.parents and not path.is_symlink()
        ]
        return frozenset(map(str, [*self.borrowed, *inside]))


def view_of(workspace: Path, context: CallContext, private: tuple[Path, ...]) -> View:
    """The view for a job in `workspace`, which shows nothing else of the `private` folders."""
    if workspace in private:
        raise PermissionDeniedError(f"{workspace} holds Ferrum's own data; use another workspace")
    root = next(root for root in context.roots if workspace.is_relative_to(root))
    top = context.origin or root
    checkout = top / workspace.relative_to(root)
    toolchain = find_toolchain(checkout, top, context)
    borrowed = {
        place: checkout / place
        for place in toolchain.folders
        if checkout == workspace or _is_vacant(workspace / place)
    }
    git = _git_folders(workspace)
    hidden = [*private, top, workspace]
    if home := context.environment.get("HOME"):
        hidden.append(Path(os.path.realpath(home)))
    return View(
        workspace=workspace,
        checkout=checkout,
        toolchain=toolchain,
        borrowed=borrowed,
        git=git[0] if git else None,
        readable=(*system_folders(), *toolchain.readable, *borrowed.values(), *git),
        hidden=tuple(dict.fromkeys(hidden)),
    )


@cache
def system_folders() -> tuple[Path, ...]:
    patterns = [*_SYSTEM.split(), *(f"/etc/{name}" for name in _ETC.split())]
    found = [path for pattern in patterns for path in sorted(glob.glob(pattern))]
    return tuple(Path(path) for path in found if os.path.exists(path))


def _is_vacant(place: Path) -> bool:
    parent = place.parent
    return not os.path.lexists(place) and parent.is_dir() and parent.resolve() == parent


def _git_folders(workspace: Path) -> list[Path]:
    """The git folder and, for a linked worktree, the one that it shares."""
    entry = workspace / ".git"
    if entry.is_symlink():
        return []
    if entry.is_dir():
        return [entry]
    # Only a folder that points back at this worktree is believed.
    folder = _pointed_at(entry)
    if folder is None or _pointed_at(folder / "gitdir") != entry:
        return []
    return [folder, folder.parent.parent] if folder.parent.name == "worktrees" else [folder]


def _pointed_at(file: Path) -> Path | None:
    if not os.path.isfile(file):
        return None
    with open(file, "rb") as pointer:
        target = pointer.readline(4096).strip().removeprefix(b"gitdir: ").replace(b"\0", b"")
    return Path(os.path.realpath(file.parent / os.fsdecode(target)))
