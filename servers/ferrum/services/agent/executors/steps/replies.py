"""Reads a model's reply: a diff, definitions, or whole files, for the files that it was shown."""

import re
import textwrap
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from ferrum.services.agent.executors.steps.briefing import SourceFile
from ferrum.services.agent.executors.steps.python_merge import AmbiguousError, Merge, contributions
from ferrum.services.agent.executors.steps.python_source import Source, name_of, parse
from ferrum.services.agent.mentions import paths_in

_BLOCK = re.compile(
    r"^(?P<lead>[^\n]*\n\s*)??^ *(?P<fence>`{3,})(?P<info>[^`\n]*)\n(?P<code>.*?)^ *(?P=fence) *$",
    re.MULTILINE | re.DOTALL,
)
_SLOPPY_END = re.compile(r"\n``\Z|(?<=[^\s`])```\Z")
_DIFF_NAME = re.compile(r"^(?:\+\+\+ (?:b/)?|--- (?:a/)?|\*\*\* \w+ File: *)([^\t\n]+)", re.M)
_DIFF_START = re.compile(r"^(--- .*\n\+\+\+ |\*\*\* \w+ File:)", re.MULTILINE)
_DEFINED = re.compile(r"\b(?:def|class|function|func|fn|struct|interface) +(\w+)")


class UnusableReplyError(Exception):
    """The reply can't be applied. The message is for the model."""


@dataclass(frozen=True)
class Block:
    code: str
    labels: tuple[str, ...] = ()
    """Where a file might be named: the line before the block, its fence, an opening comment."""


def code_blocks(reply: str) -> list[Block]:
    reply = _SLOPPY_END.sub("\n```", reply.replace("\r\n", "\n").rstrip())
    blocks = [
        Block(code := textwrap.dedent(m["code"]), (m["lead"] or "", m["info"], _comment(code)))
        for m in _BLOCK.finditer(reply)
    ]
    if not blocks and "```" not in reply and (parse(reply) or _DIFF_START.search(reply)):
        blocks = [Block(reply + "\n")]
    if not blocks:
        raise UnusableReplyError("The reply held no complete code block.")
    return blocks


def patch_in(reply: str, files: Sequence[SourceFile]) -> str | None:
    """The reply's diff, if it has one."""
    patch = "".join(block.code for block in code_blocks(reply) if _DIFF_START.search(block.code))
    allowed = {"/dev/null", *(file.path for file in files)}
    if others := [name for name in _DIFF_NAME.findall(patch) if name.strip() not in allowed]:
        raise UnusableReplyError(f"{others[0]} isn't among the files that may be changed.")
    return patch or None


def edits(reply: str, files: Sequence[SourceFile], words: Collection[str] = ()) -> dict[str, str]:
    """The new text of each file that the reply changes. `words` are those of the task."""
    drafts = {file.path: replace(file) for file in files}
    originals = [source for file in files if (source := file.python)]
    for block in code_blocks(reply):
        targets = _targets(block, drafts)
        modules = [(file, source) for file in targets if (source := file.python)]
        if not modules:
            _replace_whole(block.code, targets)
        elif code := parse(block.code):
            if not _only_quotes(code, originals, words):
                _merge(code, modules, words)
        elif re.search(r"^\s*(def|class) ", block.code, re.MULTILINE):
            raise UnusableReplyError("The code isn't valid Python.")
    changed = {f.path: drafts[f.path].text for f in files if _differs(f, drafts[f.path])}
    if not changed:
        raise UnusableReplyError("The reply changed nothing.")
    return changed


def _targets(block: Block, drafts: dict[str, SourceFile]) -> list[SourceFile]:
    """The files that a block may be for. None, if it is headed by another file's name."""
    for label in block.labels:
        paths = paths_in(label, drafts)
        if len(paths) == 1 and len(label.split()) <= 3:  # a heading, not a sentence
            return [drafts[path] for path in paths if path in drafts]
    mentioned = [
        drafts[path] for path in paths_in(" ".join(block.labels), drafts) if path in drafts
    ]
    return mentioned if mentioned and not mentioned[0].python else list(drafts.values())


def _replace_whole(code: str, targets: list[SourceFile]) -> None:
    if len(targets) > 1:
        raise UnusableReplyError("A code block wasn't preceded by its file's path.")
    for file in targets:
        if lost := sorted(set(_DEFINED.findall(file.text)) - set(_DEFINED.findall(code))):
            raise UnusableReplyError(
                f"That isn't the whole of {file.path}, since `{lost[0]}` is missing; "
                "send all of it, or a unified diff."
            )
        file.text = code


def _only_quotes(code: Source, originals: list[Source], words: Collection[str]) -> bool:
    """Whether a block only shows code as it was, which mustn't undo an earlier block."""
    for original in originals:
        draft = SourceFile("original.py", original.spliced([]))
        if code.names() and code.names() <= original.names():
            _merge(code, [(draft, original)], words)
            return draft.text == original.spliced([])
    return False


def _merge(code: Source, modules: list[tuple[SourceFile, Source]], words: Collection[str]) -> None:
    """Each definition goes to the first file that has it already, and new ones go with the rest."""
    unplaced = contributions(code, {name for _, source in modules for name in source.names()})
    shares = []
    for _, source in modules:
        shares.append([node for node in unplaced if name_of(node) in source.names()])
        unplaced = [node for node in unplaced if node not in shares[-1]]
    first = next(filter(None, shares), shares[0])
    first += unplaced
    for (file, source), share in zip(modules, shares, strict=True):
        if not share and share is not first:
            continue
        merge = Merge(source, code, hints=(words, file.focus))
        merge.add_imports(share, unused_too=file.path.endswith("__init__.py"))
        try:
            for node in sorted(share, key=lambda node: node.lineno):
                merge.place(node)
        except AmbiguousError as error:
            raise UnusableReplyError(str(error)) from None
        file.text = merge.text()
        if file.python is None:
            raise UnusableReplyError(f"The code doesn't fit into {file.path}.")


def _differs(old: SourceFile, new: SourceFile) -> bool:
    if (before := old.python) and (after := new.python):
        return before.meaning() != after.meaning()
    return old.text != new.text


def _comment(code: str) -> str:
    first = code.lstrip().partition("\n")[0]
    return first if first.startswith(("#", "//")) else ""
