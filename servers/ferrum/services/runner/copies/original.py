"""What the workspace holds now, and so what its copy must hold."""

import os
import stat
from typing import NamedTuple

from ferrum.client.errors import LimitExceededError
from ferrum.services.runner.stamps import stamps
from ferrum.services.runner.view import View
from ferrum.services.runner.walking import opened, statuses, wanted

MAX_BYTES = 2 * 1024**3
MAX_ENTRIES = 300_000


class Original(NamedTuple):
    """One folder of the workspace."""

    status: os.stat_result
    folders: list[str]
    files: list[str]
    """Links included."""
    stamps: bytes
    size: int


def survey(view: View) -> dict[str, Original]:
    """The folders, outermost first, by their path with a final slash; the top's is empty."""
    originals, size, count = {}, 0, 0
    with opened(view.workspace) as top:
        pending = [("", os.fstat(top))]
        while pending:
            path, status = pending.pop()
            try:
                with opened(path, top, status.st_ino) as handle:
                    names = wanted(sorted(os.listdir(handle)), path, view.leaves_out)
                    found = statuses(names, handle)
            except OSError:  # it has vanished, or the user can't read it either
                found = {}
            folders, files, own_size = [], {}, 0
            for name, one in found.items():
                if stat.S_ISREG(one.st_mode) or stat.S_ISLNK(one.st_mode):
                    files[name] = one
                    own_size += one.st_size
                    if size + own_size > MAX_BYTES:
                        raise _too_large(view, path + name)
                elif stat.S_ISDIR(one.st_mode):
                    folders.append(name)
                    pending.append((f"{path}{name}/", one))
            size, count = size + own_size, count + len(found)
            if count > MAX_ENTRIES:
                raise _too_large(view, path or "./")
            originals[path] = Original(
                status, folders, list(files), stamps(files.values()).tobytes(), own_size
            )
    return originals


def _too_large(view: View, path: str) -> LimitExceededError:
    return LimitExceededError(
        f"{view.workspace} is too large to copy for a job: at {path} it passes "
        f"{MAX_BYTES >> 30} GiB or {MAX_ENTRIES:,} files and folders. Install bubblewrap 0.11 or "
        "later, which needs no copy, or set `workspace` to a smaller folder"
    )
