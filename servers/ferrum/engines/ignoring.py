"""The rules of .gitignore files."""

import os
import re
import stat
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from pathlib import Path

from ferrum.core.charsets import decode
from ferrum.engines.globs import translate

_MAX_FILE_BYTES = 1024 * 1024
_MAX_RULE_LENGTH = 1024
_EXTENSION = re.compile(r"\.([A-Za-z0-9_-]+)\Z")

_Matcher = Callable[[str], re.Match[str] | None]


@dataclass(frozen=True)
class _Rule:
    expression: str
    negated: bool
    folders_only: bool
    anchored: bool
    """Whether it is about a path from the ignore file's folder, rather than a name."""
    extension: str | None
    """What follows the last dot of every name that it matches, if that is fixed."""


class _Rules:
    """The rules of one file.

    Trying each on each name would take longer than searching the files does. So the few that could
    apply to a kind of name are joined into one expression, with the last rule first.
    """

    def __init__(self, text: str) -> None:
        self.digest = sha256(text.encode(errors="surrogatepass")).digest()
        self._rules = [rule for line in reversed(text.split("\n")) if (rule := _parse(line))]
        self._extensions = {rule.extension for rule in self._rules}
        self._matchers: dict[tuple[bool, str | None], tuple[_Matcher, _Matcher]] = {}

    def verdict(self, folder: str, name: str, is_folder: bool) -> bool | None:
        """Whether the last rule that matches ignores the entry; None if none matches."""
        extension = name.rpartition(".")[2]
        kind = is_folder, extension if extension in self._extensions else None
        by_name, by_path = self._matchers.get(kind) or self._compile(kind)
        first, second = by_name(name), by_path(folder + name)
        if not (first or second):
            return None
        number = min(int(str(found.lastgroup)[1:]) for found in (first, second) if found)
        return not self._rules[number].negated

    def _compile(self, kind: tuple[bool, str | None]) -> tuple[_Matcher, _Matcher]:
        is_folder, extension = kind
        by_name, by_path = (
            "|".join(
                rf"{rule.expression}\Z(?P<r{number}>)"
                for number, rule in enumerate(self._rules)
                if rule.anchored == anchored
                and rule.extension in (None, extension)
                and (is_folder or not rule.folders_only)
            )
            or "(?!)"
            for anchored in (False, True)
        )
        self._matchers[kind] = re.compile(by_name).match, re.compile(by_path).match
        return self._matchers[kind]


Layers = Sequence[tuple[_Rules, str]]
"""The rules in force in a folder, strongest first, each with the way from its own folder there."""


def enter(layers: Layers, folder: str, *, has_git: bool = True, has_rules: bool = True) -> Layers:
    """The layers of `folder`, given those of its parent. Say what it is known to lack."""
    layers = [(rules, f"{way}{os.path.basename(folder)}/") for rules, way in layers]
    if has_git and os.path.lexists(os.path.join(folder, ".git")):
        layers = _load(os.path.join(folder, ".git", "info", "exclude"))
    return _load(os.path.join(folder, ".gitignore")) + layers if has_rules else layers


def inherited(folder: Path, top: Path) -> Layers:
    """The layers of `folder`'s parent, from the rules at `top` and below."""
    chain = [folder, *folder.parents]
    layers: Layers = []
    for depth in range(chain.index(top), 0, -1):
        layers = enter(layers, str(chain[depth]))
        # Whoever names an ignored folder wants to see what is in it.
        if is_ignored(layers, chain[depth - 1].name, True):
            layers = []
    return layers


def repository_top(folder: Path) -> Path | None:
    return next((one for one in (folder, *folder.parents) if os.path.lexists(one / ".git")), None)


def fingerprint(layers: Layers) -> bytes:
    """Equal for layers that give the same verdicts."""
    return b"".join(rules.digest + os.fsencode(way) + b"\0" for rules, way in layers)


def is_ignored(layers: Layers, name: str, is_folder: bool) -> bool:
    for rules, way in layers:
        if (verdict := rules.verdict(way, name, is_folder)) is not None:
            return verdict
    return False


def _load(file: str) -> list[tuple[_Rules, str]]:
    try:
        status = os.lstat(file)
        if not stat.S_ISREG(status.st_mode) or status.st_size > _MAX_FILE_BYTES:
            return []
        with open(file, "rb") as opened:
            text = decode(opened.read())
    except OSError:  # as git does, take a file that can't be read for an empty one
        return []
    return [(_compiled(text.content), "")] if text else []


@lru_cache(maxsize=256)
def _compiled(text: str) -> _Rules:
    return _Rules(text)


def _parse(line: str) -> _Rule | None:
    line = line.removesuffix("\r")
    glob = line.rstrip(" ")
    if glob.endswith("\\") and glob != line:
        glob += " "
    negated, folders_only = glob.startswith("!"), glob.endswith("/")
    glob = glob.removeprefix("!").removesuffix("/")
    if not glob or line.startswith("#") or len(glob) > _MAX_RULE_LENGTH:
        return None
    extension = _EXTENSION.search(glob)
    expression = translate(glob.removeprefix("/"))
    return _Rule(expression, negated, folders_only, "/" in glob, extension and extension[1])
