"""Ticks boxes in TASKS.md, and leaves every other byte as it is."""

import re
import shutil
from collections.abc import Collection
from pathlib import Path

from ferrum.client import PreconditionError
from ferrum.core.text import decode
from ferrum.services.agent.task_list import parse_tasks

_LINE_END = re.compile(r"(\r\n|\r|\n)")


def tick(file: Path, fingerprints: Collection[str]) -> None:
    file = file.resolve()
    if (text := decode(file.read_bytes())) is None:
        raise PreconditionError(f"{file} is no longer text")
    parts = _LINE_END.split(text.content)
    # A task that is listed twice shows its second box once the first is ticked.
    while lines := [
        task.line for task in parse_tasks("\n".join(parts[::2])) if task.fingerprint in fingerprints
    ]:
        for at in (2 * (line - 1) for line in lines):
            parts[at] = re.sub(r"\[\s*\]", "[x]", parts[at], count=1)
    draft = file.with_name(f".{file.name}.ticked")
    try:
        draft.write_bytes(text._replace(content="".join(parts)).encode())
        shutil.copymode(file, draft)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
