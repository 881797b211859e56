"""The variables that a job starts with, and the programs that its PATH falls back on."""

import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from ferrum.services.runner.sandboxes.base import Cell
from ferrum.services.runner.toolchain import own_pytest
from ferrum.services.runner.view import View, system_folders

_PASSED_ON = ("LANG", "LANGUAGE", "TZ", "USER", "LOGNAME", "JAVA_HOME")
_SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin", "/usr/local/sbin", "/usr/sbin", "/sbin")


def furnish(scratch: Path, view: View, caller: Mapping[str, str]) -> None:
    """Fill the job's home folder, and the folder of tools that it can read."""
    # The tree may belong to another user than the job's, which git would take for a trap.
    (scratch / "home" / ".gitconfig").write_text("[safe]\n\tdirectory = *\n")
    users_home = caller.get("HOME", "")
    for path in sorted(view.granted):
        if users_home and Path(users_home) in path.parents:
            place = scratch / "home" / path.relative_to(users_home)
            # Tools look for ~/.cargo and the like. One inside another is there already.
            if not os.path.lexists(place):
                place.parent.mkdir(parents=True, exist_ok=True)
                place.symlink_to(path)
    programs, library = scratch / "tools" / "bin", scratch / "tools" / "pytest"
    programs.mkdir(parents=True)
    library.mkdir()
    # Scripts, because Python doesn't find its environment through a link from elsewhere.
    python = shlex.quote(sys.executable)
    # Ferrum's pytest is lent to the project's own Python, which has the project's packages.
    lent = 'env PYTHONPATH="${PYTHONPATH:+$PYTHONPATH:}$FERRUM_PYTEST_PATH" python'
    pytest = f"{lent if view.toolchain.venv else python} -m pytest"
    for name, command in ("python", python), ("python3", python), ("pytest", pytest):
        (programs / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (programs / name).chmod(0o755)
    for name, program in view.toolchain.programs.items():
        (programs / name).symlink_to(program)
    for module in own_pytest():
        (library / module.name).symlink_to(module)


def job_environment(cell: Cell, view: View, caller: Mapping[str, str]) -> dict[str, str]:
    path = [cell.folder / "node_modules" / ".bin", cell.private / "tools" / "bin"]
    if cell.venv:
        path.insert(0, cell.venv / "bin")
    if java := caller.get("JAVA_HOME"):
        path.append(Path(java, "bin"))
    shown = {*system_folders(), *view.granted}
    folders = [*map(Path, [*caller.get("PATH", "").split(":"), *_SYSTEM_PATH])]
    path += [folder for folder in folders if not shown.isdisjoint({folder, *folder.parents})]
    # These come last, as the other programs in them can't be run.
    path += [one.parent for one in view.granted if one.parent in folders and one.is_file()]
    if "PATH" in cell.variables:
        path[1:] = map(Path, cell.variables["PATH"].split(":"))
    return {
        "LANG": "C.UTF-8",
        **{name: text for name, text in caller.items() if name in _PASSED_ON or name[:3] == "LC_"},
        **cell.variables,
        **({"VIRTUAL_ENV": str(cell.venv)} if cell.venv else {}),
        "PATH": os.pathsep.join(map(str, dict.fromkeys(path))),
        "HOME": str(cell.private / "home"),
        "TMPDIR": str(cell.temporary),
        "PWD": str(cell.folder),
        "TERM": "dumb",
        "NO_COLOR": "1",
        # What a job printed before its time ran out is the best clue to why.
        "PYTHONUNBUFFERED": "1",
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_ATTR_NOSYSTEM": "1",
        **({} if cell.confinement.network else {"UV_OFFLINE": "1"}),
        "UV_NO_SYNC": "1",
        "NPM_CONFIG_UPDATE_NOTIFIER": "false",
        "FERRUM_PYTEST_PATH": str(cell.private / "tools" / "pytest"),
    }
