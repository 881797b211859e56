"""What a job may see of this machine, whichever sandbox enforces it."""

import glob
import os
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Self

from ferrum.client import CallContext
from ferrum.client.errors import PermissionDeniedError
from ferrum.services.runner.policy import Policy
from ferrum.services.runner.toolchain import Toolchain, find_toolchain

_SYSTEM = "/usr /bin /sbin /lib /lib32 /lib64 /opt /nix/store /sys/devices/system/cpu"
# Not all of /etc: root owns its secrets, and needs no capability to read them.
_ETC = (
    "alternatives ld.so.cache ld-musl* passwd group nsswitch.conf hosts protocols services "
    "localtime timezone os-release debian_version mime.types locale.alias terminfo fonts "
    "ssl/certs "
    "ssl/openssl.cnf pki/ca-trust crypto-policies python* perl java* maven/m2.conf maven/logging"
)
_ETC_FOR_THE_NETWORK = ("resolv.conf", "gai.conf", "host.conf", "ssl/cert.pem", "pki/tls/certs")
OWN_GIT = Path("home", ".ferrum-git")
"""Where in its scratch folder a job has a git folder of its own, if it has one."""
CACHES = frozenset(
    {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox"}
)


@dataclass(frozen=True)
class Site:
    """Where a job was asked to run."""

    workspace: Path
    checkout: Path
    """The workspace or, if that is in a task's clone, the same folder of the clone's origin."""
    top: Path
    """The highest folder in which a toolchain is looked for."""

    @classmethod
    def of(cls, workspace: Path, context: CallContext) -> Self:
        root = next(root for root in context.roots if workspace.is_relative_to(root))
        top = context.origin or root
        return cls(workspace, top / workspace.relative_to(root), top)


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
    git_entry: Path | None
    """The `.git` that leads there: that folder itself, or a linked worktree's file."""
    own_git: bool = False
    """Whether the tree's `.git` is the job's throwaway one instead."""
    readable: tuple[Path, ...]
    writable: tuple[Path, ...] = ()
    """Places outside the workspace that a job changes directly."""
    granted: tuple[Path, ...] = ()
    """Those of `readable` and `writable` that the policy names."""
    network: bool = False
    hidden: tuple[Path, ...]
    """Folders that stay out of sight even if they lie inside a readable one, or the workspace."""

    def leaves_out(self, path: str) -> bool:
        """Whether a path in the tree is neither copied for a job nor counted among its changes."""
        name = path.rpartition("/")[2]
        return name.lower() == ".git" or name in CACHES or path in self._left_out

    @cached_property
    def _left_out(self) -> frozenset[str]:
        # As text, since comparing paths with `parents` would be a third of a small job's work here.
        trees = {os.path.join(tree, "") for tree in (self.workspace, self.checkout)}
        inside = [
            path.removeprefix(tree)
            for path in map(str, (*self.hidden, *self.readable))
            for tree in trees
            if path.startswith(tree) and not os.path.islink(path)
        ]
        return frozenset([*map(str, self.borrowed), *inside])


def view_of(
    workspace: Path, site: Site, context: CallContext, policy: Policy, private: tuple[Path, ...]
) -> View:
    """The view of `workspace`: the site's own or, in a replay, a snapshot of it.

    It shows nothing else of the `private` folders.
    """
    if workspace in private:
        raise PermissionDeniedError(
            f"{workspace} holds Ferrum's own data; use another `workspace`", field="workspace"
        )
    checkout, top = site.checkout, site.top
    toolchain = find_toolchain(checkout, top, context)
    borrowed = {
        place: checkout / place
        for place in toolchain.folders
        if checkout == workspace or is_vacant(workspace / place)
    }
    with_git = site.workspace if site.workspace.is_dir() else checkout
    git = _git_folders(with_git)
    # What a grant names in these would open them.
    closed = (*private, workspace, checkout)
    granted = _existing_outside(closed, policy.readable)
    writable = _existing_outside(closed, policy.writable)
    hidden = [top, site.workspace]
    if home := context.environment.get("HOME"):
        hidden.append(Path(os.path.realpath(home)))
    opened = {path.resolve() for path in (*granted, *writable)}
    hidden = [*private, workspace, *(path for path in hidden if path not in opened)]
    if policy.network:
        granted += filter(Path.exists, (Path("/etc", name) for name in _ETC_FOR_THE_NETWORK))
    return View(
        workspace=workspace,
        checkout=checkout,
        toolchain=toolchain,
        borrowed=borrowed,
        git=git[0] if git else None,
        git_entry=with_git / ".git" if git else None,
        readable=(*system_folders(), *toolchain.readable, *borrowed.values(), *git, *granted),
        writable=tuple(writable),
        granted=(*(path for path in granted if path in policy.readable), *writable),
        network=policy.network,
        hidden=tuple(dict.fromkeys(hidden)),
    )


@cache
def system_folders() -> tuple[Path, ...]:
    patterns = [*_SYSTEM.split(), *(f"/etc/{name}" for name in _ETC.split())]
    found = [path for pattern in patterns for path in sorted(glob.glob(pattern))]
    return tuple(Path(path) for path in found if os.path.exists(path))


def is_vacant(place: Path) -> bool:
    parent = place.parent
    return not os.path.lexists(place) and parent.is_dir() and parent.resolve() == parent


def _existing_outside(closed: tuple[Path, ...], paths: tuple[Path, ...]) -> list[Path]:
    return [
        path
        for path in paths
        if os.path.exists(path) and not any(map(path.resolve().is_relative_to, closed))
    ]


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
