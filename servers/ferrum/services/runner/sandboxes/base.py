"""What a back end is."""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from ferrum.services.runner import launcher
from ferrum.services.runner.layers import Layer
from ferrum.services.runner.view import View

LAUNCHER = Path(launcher.__file__).parent
LAUNCHER_PLACE = Path(*launcher.__name__.split("."))
"""Where the launcher's folder must lie under a folder from which Python imports."""


class UnusableError(Exception):
    """A back end can't work on this machine. The message says why, and what would help."""


@dataclass(frozen=True, kw_only=True)
class Confinement:
    """What the launcher itself must enforce; see its `Description`."""

    loopback: bool
    namespaces: bool = False
    landlock: bool = False
    readable: list[str] = field(default_factory=list)
    writable: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Cell:
    """A sandbox made ready for one job. Its paths are as the job sees them."""

    command: list[str]
    """Starts the launcher."""
    confinement: Confinement
    layer: Layer
    folder: Path
    """The tree under test."""
    venv: Path | None
    private: Path
    """Holds the scratch folder's `home` and `tools`."""
    temporary: Path


class Sandbox(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def gaps(self) -> list[str]:
        """What it can't stop on this machine."""
        ...

    def prepare(self, view: View, scratch: Path) -> Cell:
        """Lay out what one job needs. Removing `scratch` undoes it."""
        ...


def launcher_command(library: Path | None = None, function: str = "main") -> list[str]:
    """The command that runs the launcher, imported from `library` or else from where it lies."""
    library = library or LAUNCHER.parents[len(LAUNCHER_PLACE.parts) - 1]
    start = f"import sys; sys.path.append(sys.argv[1]); import {launcher.__name__}.main as m"
    return [sys.executable, "-I", "-S", "-c", f"{start}; m.{function}()", str(library)]
