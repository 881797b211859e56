"""The programs and libraries that a project's commands need, and so may read.

A repository's own files (a link, a pyvenv.cfg) point at some of them. None is believed until the
place it names has the shape of a toolchain, or a repository could name any folder at all.
"""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from ferrum.client import CallContext
from ferrum.core.workspace import trusted_path

_VENV_NAMES = (".venv", "venv", "env")
_NODE_MODULES_DEPTH = 3
# Never the whole prefix: it may be ~/.local, whose `share` holds other programs' data.
_INSTALLED_PARTS = ("bin", "lib", "lib64", "include", "ssl")
_PYTEST_MODULES = ("pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments")


@dataclass(frozen=True)
class Toolchain:
    venv: Path | None
    """The project's Python environment, with links resolved."""
    folders: tuple[Path, ...]
    """The environments and node_modules inside the checkout, relative to it."""
    programs: dict[str, Path]
    """Programs from outside the system's folders, by the name that they have on PATH."""
    readable: tuple[Path, ...]


def find_toolchain(checkout: Path, top: Path, context: CallContext) -> Toolchain:
    """The toolchain of `checkout`, whose environment may be in a folder above it, up to `top`."""
    above = [folder for folder in checkout.parents if folder.is_relative_to(top)]
    candidates = [folder / name for folder in (checkout, *above) for name in _VENV_NAMES]
    if os.path.isabs(active := context.environment.get("VIRTUAL_ENV", "")):
        candidates.append(Path(active))
    home = Path(os.path.realpath(context.environment.get("HOME", "/")))
    venvs = [
        venv
        for venv in (Path(os.path.realpath(place)) for place in candidates if os.path.isdir(place))
        if _is_venv(venv) and not home.is_relative_to(venv) and not checkout.is_relative_to(venv)
    ]
    folders = [*(venv for venv in venvs if venv.parent == checkout), *_node_modules(checkout)]
    path = trusted_path(context)
    programs = {
        name: Path(os.path.realpath(found))
        for name in ("node", "npm", "npx", "uv", "go")
        if (found := shutil.which(name, path=path))
    }
    readable = [*_own_python(), *programs.values()]
    if venvs:
        readable += [venvs[0], *_base_python(venvs[0])]
    if (node := programs.get("node")) and node.parent.name == "bin":
        readable += _installed(node.parent.parent)
    if (go := programs.get("go")) and os.path.isdir(go.parent.parent / "src" / "runtime"):
        readable += _installed(go.parent.parent, ("bin", "lib", "pkg", "src", "go.env", "VERSION"))
    if os.path.exists(Path(java := context.environment.get("JAVA_HOME", "/"), "bin", "java")):
        readable += _installed(Path(java), ("bin", "lib", "conf", "jre", "release"))
    return Toolchain(
        venv=venvs[0] if venvs else None,
        folders=tuple(dict.fromkeys(folder.relative_to(checkout) for folder in folders)),
        programs=programs,
        readable=tuple(dict.fromkeys(readable)),
    )


@cache
def own_pytest() -> tuple[Path, ...]:
    """Ferrum's pytest and what it imports. All are pure Python, so other interpreters can too."""
    specs = filter(None, map(find_spec, _PYTEST_MODULES))
    files = [Path(spec.origin) for spec in specs if spec.origin]
    modules = [file.parent if file.name == "__init__.py" else file for file in files]
    # pluggy reads its version from there.
    return (
        *modules,
        *(info for one in modules for info in one.parent.glob(f"{one.name}-*.dist-info")),
    )


@cache
def _own_python() -> tuple[Path, ...]:
    prefixes = dict.fromkeys([Path(sys.prefix), Path(sys.base_prefix)])
    parts = (*_INSTALLED_PARTS, "pyvenv.cfg")
    installed = [part for prefix in prefixes for part in _installed(prefix, parts)]
    return (*installed, Path(sys.executable), *own_pytest())


def _is_venv(folder: Path) -> bool:
    return os.path.isfile(folder / "pyvenv.cfg") and os.path.isfile(folder / "bin" / "python")


def _base_python(venv: Path) -> list[Path]:
    python = venv / "bin" / "python"
    programs = [Path(os.path.realpath(python))]
    with open(venv / "pyvenv.cfg", errors="replace") as file:
        for name, _, value in (line.partition("=") for line in file.read(8192).splitlines()):
            if name.strip() == "home" and os.path.isabs(value.strip()):
                programs.append(Path(value.strip(), "python"))
    prefixes = [program.parent.parent for program in programs]
    prefixes = [prefix for prefix in prefixes if any(prefix.glob("lib*/py*/os.py"))]
    readable = [part for prefix in prefixes for part in _installed(prefix)]
    readable = [part for part in readable if _is_own_part(part)]
    if any(programs[0].is_relative_to(os.path.realpath(part)) for part in readable):
        readable.append(python)
    return readable


def _is_own_part(part: Path) -> bool:
    return Path(os.path.realpath(part)).is_relative_to(os.path.realpath(part.parent))


def _installed(prefix: Path, parts: Iterable[str] = _INSTALLED_PARTS) -> list[Path]:
    return [prefix / part for part in parts if os.path.exists(prefix / part)]


def _node_modules(folder: Path, depth: int = _NODE_MODULES_DEPTH) -> Iterator[Path]:
    try:
        with os.scandir(folder) as entries:
            names = sorted(entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
    except OSError:
        return
    for name in names:
        if name == "node_modules":
            yield folder / name
        elif depth and not name.startswith(".") and name not in _VENV_NAMES:
            yield from _node_modules(folder / name, depth - 1)
