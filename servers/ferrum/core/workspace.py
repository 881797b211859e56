"""Which folder a call works in, and which programs may run outside the sandbox on its behalf."""

import os
import shutil
from pathlib import Path

from ferrum.client import CallContext
from ferrum.client.errors import (
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    PreconditionError,
)


def choose_workspace(context: CallContext, name: str = "") -> Path:
    """The folder that a request's `workspace` means: a root's name, or a folder under a root."""
    if not context.roots:
        remedy = (
            "start Ferrum with --root DIR, or run `ferrum roots add DIR`"
            if context.principal == "local"
            else "the folder must be on the server, under a --root of `ferrum serve` and the token"
        )
        raise PreconditionError(f"there is no workspace root; {remedy}")
    listed = ", ".join(map(str, context.roots))
    if os.path.isabs(name):
        candidates = [Path(name)]
    elif named := [root for root in context.roots if root.name == name]:
        candidates = named
    else:
        candidates = [root / name for root in context.roots]
    if len(candidates) > 1:
        raise InvalidArgumentError(
            f"there are several roots; set `workspace` to one of {listed}", field="workspace"
        )
    folder = Path(os.path.realpath(candidates[0]))
    if not context.reaches(folder):
        raise PermissionDeniedError(
            f"the workspace {name} is outside the roots ({listed})", field="workspace"
        )
    if not os.path.isdir(folder):
        raise NotFoundError(f"the workspace {folder} is not an existing folder", field="workspace")
    return folder


def trusted_path(context: CallContext) -> str:
    """The caller's PATH without the folders in which a repository or a job could put a program."""
    writable = tuple(os.path.join(root, "") for root in (*context.roots, context.origin) if root)
    return os.pathsep.join(
        folder
        for folder in context.environment.get("PATH", os.defpath).split(os.pathsep)
        if os.path.isabs(folder)
        and not os.path.join(os.path.realpath(folder), "").startswith(writable)
    )


def find_program(name: str, context: CallContext) -> str | None:
    """Where a program that may run outside the sandbox is, if the caller has it."""
    return shutil.which(name, path=trusted_path(context))
