"""Ferrum's section of an agent's instructions file. The rest of the file stays as it is."""

import re
from pathlib import Path

from ferrum.client import InvalidArgumentError
from ferrum.core.text import Text, decode

_BEGIN, _END = "<!-- ferrum lessons: begin -->", "<!-- ferrum lessons: end -->"
_SECTION = re.compile(rf"^{_BEGIN}[ \r]*$.*?^{_END}[ \r]*(\n|\Z)", re.MULTILINE | re.DOTALL)
_SKILL = """\
---
name: {name}
description: What earlier work taught about this project. Read it before changing code here.
---
"""


def write(file: Path, markdown: str) -> bool:
    """Returns whether the file has a section now, or had one."""
    try:
        old = decode(file.read_bytes()) if file.exists() else Text("", "utf-8", b"")
        if old is None:
            raise InvalidArgumentError(f"{file} is a binary file, not text")
        if (new := _with_section(file, old.content, markdown)) is None:
            return False
        data = old.bom + new.encode(old.encoding, "xmlcharrefreplace")
        real = file.resolve()  # CLAUDE.md is often a link to AGENTS.md
        real.parent.mkdir(parents=True, exist_ok=True)
        draft = real.with_name(f".{real.name}.draft")
        draft.write_bytes(data)
        if real.exists():
            draft.chmod(real.stat().st_mode)
        draft.replace(real)
    except OSError as error:
        raise InvalidArgumentError(f"can't write {file}: {error.strerror}") from error
    return True


def _with_section(file: Path, text: str, markdown: str) -> str | None:
    end = "\r\n" if "\r\n" in text else "\n"
    section = f"{_BEGIN}\n{markdown}{_END}\n".replace("\n", end) if markdown else ""
    found = _SECTION.search(text)
    # After a merge, say, the user's own text may lie between a stray mark and the section.
    if found and not re.search(rf"\n{_BEGIN}", found[0]):
        return text[: found.start()] + section + text[found.end() :]
    if _BEGIN in text or _END in text:
        raise InvalidArgumentError(f"{file} must have {_BEGIN} and then {_END} once, or neither")
    if not markdown:
        return None
    if not text.strip() and file.name.lower() == "skill.md":
        # A skill's name must be that of its folder.
        name = "-".join(re.findall("[a-z0-9]+", file.resolve().parent.name.lower()))[:64]
        text = _SKILL.format(name=name.rstrip("-") or "lessons")
    return text.rstrip("\r\n") + 2 * end + section if text.strip() else section
