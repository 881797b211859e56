"""Which of an executor's changes may become a commit."""

import re
import stat
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ferrum.client import CallContext
from ferrum.core.guardrails import is_secret_file, secrets_in
from ferrum.core.text import decode
from ferrum.services.agent.verify.trees import Tree

MAX_FILE_BYTES = 5 << 20
MAX_TOTAL_BYTES = 10 << 20
MAX_FILES = 2000

_NAMES_A_SECRET = re.compile("KEY|TOKEN|SECRET|PASSWORD")


@dataclass
class Screening:
    kept: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """Why, for each file that the work may be able to do without."""
    faults: list[str] = field(default_factory=list)
    """Why the work can't be taken at all."""


def screen(
    paths: Collection[str], folder: Path, start: Tree, before: Path, context: CallContext
) -> Screening:
    """Sort the changed `paths` of `folder`. The folder `before` has the files of `start`."""
    if len(paths) > MAX_FILES:
        return Screening(faults=[f"{len(paths):,} files changed, and the limit is {MAX_FILES:,}"])
    screening, total = Screening(), 0
    for path in paths:
        size, old = _size(folder / path), start.files.get(path)
        if size > MAX_FILE_BYTES:
            verdicts = screening.faults if old else screening.left_out
            verdicts.append(f"{path} is left out: it is over {MAX_FILE_BYTES >> 20} MiB")
        elif is_secret_file(path) and not old:
            screening.left_out.append(f"{path} is left out: such files hold secrets")
        elif (total := total + size) > MAX_TOTAL_BYTES:
            return Screening(faults=[f"the changed files pass {MAX_TOTAL_BYTES >> 20} MiB in all"])
        elif leak := _leak(_text(folder / path), _text(before / path), _own_secrets(context)):
            screening.faults.append(f"{path}:{leak}; no secret may be committed")
        else:
            screening.kept.append(path)
    return screening


def _size(file: Path) -> int:
    """0 for what isn't a regular file in that very place."""
    try:
        about = file.lstat()
    except OSError:
        return 0
    return about.st_size if stat.S_ISREG(about.st_mode) and file.resolve() == file else 0


def _text(file: Path) -> str:
    data = file.read_bytes() if 0 < _size(file) <= MAX_FILE_BYTES else b""
    return text.content if (text := decode(data)) else data.decode("latin-1")


def _own_secrets(context: CallContext) -> Iterable[tuple[str, str]]:
    variables = {**context.variables, **context.providers, **context.for_agents}.items()
    return [(k, v) for k, v in variables if len(v) >= 12 and _NAMES_A_SECRET.search(k.upper())]


def _leak(text: str, earlier: str, own: Iterable[tuple[str, str]]) -> str:
    """The line and kind of the first secret that is new."""
    found = [(f"your {name}", text.find(value), value) for name, value in own if value in text]
    found += [(kind, start, text[start:end]) for kind, start, end in secrets_in(text)]
    for kind, start, value in found:
        if value not in earlier:
            line = text.count("\n", 0, start) + 1
            return f"{line} holds {kind}"
    return ""
