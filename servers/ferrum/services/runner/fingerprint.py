"""What a job runs on and with that no snapshot holds, in a form that two runs can compare."""

import hashlib
import os
import platform
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from ferrum.services.runner.view import View

_PACKAGE_LISTS = (
    "/var/lib/dpkg/status",
    "/var/lib/rpm",
    "/lib/apk/db/installed",
    "/var/lib/pacman",
)


def toolchain_of(view: View, sandbox: str, variables: Iterable[str]) -> dict[str, str]:
    """Each part is known by names, sizes and times, which costs a millisecond and reads no file."""
    environment = view.toolchain.venv or Path(sys.prefix)
    packages = [folder for folder in view.borrowed.values() if folder.name == "node_modules"]
    parts = {
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "system packages": _of_files(_PACKAGE_LISTS),
        "sandbox": sandbox,
        "network": "on" if view.network else "off",
        "variables": " ".join(sorted(variables)),
        "python": _of_files([environment / "bin" / "python"]),
        "python packages": _of_names(environment.glob("lib/*/site-packages"), ".dist-info"),
        "node packages": _of_files(f / ".package-lock.json" for f in packages) if packages else "",
        **{name: _of_files([program]) for name, program in view.toolchain.programs.items()},
    }
    return {name: value for name, value in parts.items() if value}


def fingerprint(toolchain: Mapping[str, str]) -> str:
    return hashlib.sha256(repr(sorted(toolchain.items())).encode()).hexdigest()


def _of_files(paths: Iterable[Path | str]) -> str:
    marks = []
    for path in paths:
        with suppress(OSError):
            found = os.stat(path)
            marks.append((found.st_size, found.st_mtime_ns))
    return _short(marks)


def _of_names(folders: Iterable[Path], suffix: str) -> str:
    names: list[str] = []
    for folder in folders:
        with suppress(OSError):
            names += [name for name in os.listdir(folder) if name.endswith(suffix)]
    return _short(sorted(names))


def _short(marks: object) -> str:
    return hashlib.sha256(repr(marks).encode()).hexdigest()[:12]
