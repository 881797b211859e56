"""Turns a model's reply into new texts for the files that it was shown."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ferrum.services.agent.briefing import SourceFile
from ferrum.services.agent.mentions import paths_in
from ferrum.services.agent.python_source import Source, parse

_BLOCK = re.compile(
    r"^(?P<lead>[^\n]*\n\s*)??^ *(?P<fence>`{3,})(?P<info>[^`\n]*)\n(?P<code>.*?)^ *(?P=fence) *$",
    re.MULTILINE | re.DOTALL,
)


class UnusableReplyError(Exception):
    """The reply can't be applied. The message is for the model."""


@dataclass(frozen=True)
class Block:
    code: str
    label: str = ""
    """The line before the block, the fence's own text and an opening comment."""


def code_blocks(reply: str) -> list[Block]:
    reply = reply.replace("\r\n", "\n")
    blocks = [
        Block(textwrap.dedent(found["code"]), f"{found['lead'] or ''} {found['info']}")
        for found in _BLOCK.finditer(reply)
    ]
    if not blocks and "```" not in reply and parse(reply):
        blocks = [Block(reply)]
    if not blocks:
        raise UnusableReplyError("The reply held no complete code block.")
    return [replace(block, label=f"{block.label} {_opening_comment(block)}") for block in blocks]


def edits(reply: str, files: Sequence[SourceFile]) -> dict[str, str]:
    """The new text of each file that the reply changes. It can change no others."""
    drafts = {file.path: replace(file) for file in files}
    for block in code_blocks(reply):
        named = paths_in(block.label, drafts)
        targets = [drafts[path] for path in named if path in drafts]
        if targets or not any(path.endswith(".py") for path in named):
            _apply(block.code, targets or list(drafts.values()))
    changed = {
        file.path: drafts[file.path].text for file in files if _differs(file, drafts[file.path])
    }
    if not changed:
        raise UnusableReplyError("The reply changed nothing.")
    return changed


def _apply(code: str, targets: list[SourceFile]) -> None:
    modules = [(file, source) for file in targets if (source := file.python)]
    if not modules:
        if len(targets) > 1:
            raise UnusableReplyError("A code block wasn't preceded by its file's path.")
        targets[0].text = code
    elif new := parse(code):
        _merge(new, modules)
    elif re.search(r"^\s*(def|class) ", code, re.MULTILINE):
        raise UnusableReplyError("The code isn't valid Python.")


def _merge(new: Source, modules: list[tuple[SourceFile, Source]]) -> None:
    """Each definition goes to the first file that has it already, and new ones go with the rest."""
    unplaced = new.contributions({name for _, source in modules for name in source.names()})
    shares = []
    for _, source in modules:
        shares.append(unplaced & source.names())
        unplaced -= shares[-1]
    first = next(filter(None, shares), shares[0])
    first.update(unplaced)
    for (file, source), share in zip(modules, shares, strict=True):
        if share or share is first:
            file.text = source.merged(new, share)
            if file.python is None:
                raise UnusableReplyError(f"The code doesn't fit into {file.path}.")


def _differs(old: SourceFile, new: SourceFile) -> bool:
    if (before := old.python) and (after := new.python):
        return before.meaning() != after.meaning()
    return old.text != new.text


def _opening_comment(block: Block) -> str:
    first = block.code.lstrip().partition("\n")[0]
    return first if first.startswith(("#", "//")) else ""
