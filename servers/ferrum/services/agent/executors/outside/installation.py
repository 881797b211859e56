"""What a job must be able to read in order to start a program of the user's."""

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from ferrum.client import CallContext
from ferrum.core.workspace import find_program

_SCRIPT_BYTES = 64 * 1024
_MAX_PROGRAMS = 100
_WORD = re.compile(r"""[^\s"'`;|&()<>=]+""")
_OWN_FOLDER = re.compile(r"^\$\{?basedir\}?")
_SHELL = re.compile(rb"#!\S*(?:/|\s+)(?:ba|da|z|k)?sh\s")


def on_path(name: str, context: CallContext) -> Path | None:
    """Unlike `find_program` it also looks in the workspace, so the result is for a job alone."""
    folders = filter(os.path.isabs, context.environment.get("PATH", os.defpath).split(os.pathsep))
    found = shutil.which(name, path=os.pathsep.join(folders))
    return Path(found) if found and os.path.isabs(found) else None


def installation(program: Path, context: CallContext) -> list[Path]:
    """The program, its package, its interpreter and, of a shell script, the programs it names."""
    programs, parts = [program], []
    for one in programs:
        if os.path.isfile(one):
            real = Path(os.path.realpath(one))
            parts += [one, *_package(one), *_package(real)]
            named = dict.fromkeys(_started_by(real, context))
            new = [other for other in named if other not in programs]
            programs += new[: _MAX_PROGRAMS - len(programs)]
    return [part for part in dict.fromkeys(parts) if os.path.exists(part)]


def _package(program: Path) -> Iterator[Path]:
    if modules := [folder for folder in program.parents if folder.name == "node_modules"]:
        yield modules[-1]
    prefix = program.parent.parent
    if program.parent.name == "shims" or prefix.name == ".volta":
        yield prefix
    elif os.path.isfile(prefix / "pyvenv.cfg"):
        yield from (prefix / part for part in ("bin", "lib", "lib64", "pyvenv.cfg"))
    elif program.parent.name == "bin":
        # Never the whole prefix: it may be ~/.local, whose `share` holds other programs' data.
        yield from (prefix / part for part in ("lib", "lib64", "libexec"))
        if os.path.isdir(prefix / "conda-meta"):
            yield prefix / "ssl"


def _started_by(script: Path, context: CallContext) -> Iterator[Path]:
    try:
        with script.open("rb") as file:
            head = file.read(_SCRIPT_BYTES)
    except OSError:
        return
    if not head.startswith(b"#!") and script.suffix != ".sh":
        return
    is_shell = _SHELL.match(head) or script.suffix == ".sh"
    text = os.fsdecode(head if is_shell else head.partition(b"\n")[0]).removeprefix("#!")
    for word in dict.fromkeys(_WORD.findall(text.replace("\0", ""))):
        path = _OWN_FOLDER.sub(lambda _: str(script.parent), word)
        found = path if os.path.isabs(path) else "/" not in path and find_program(path, context)
        if found and os.path.isfile(found) and (os.access(found, os.X_OK) or found.endswith(".js")):
            yield Path(found)
