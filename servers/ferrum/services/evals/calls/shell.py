"""The simple commands of a shell line, as far as its text shows them.

`shlex` can't tell a quoted `>` from a redirection, and would read a here-document as commands.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

_TOKEN = re.compile(
    r"""(?P<blank>[^\S\n]+|\\\n|\#[^\n]*)
      | (?P<redirection>\d*(?:<<<|<<-?|>>|>\||[<>]&?)|&>>?)
      | (?P<end>[;&|()`\n]|\$\()
      | (?P<word>(?>'[^']*'?|"(?>\\.|[^"\\])*+"?|\\.?|(?!\$\()[^\s;&|()`<>'"\\])++)""",
    re.VERBOSE | re.DOTALL,
)
_QUOTED = re.compile(r"""'([^']*)'?|"((?>\\.|[^"\\])*+)"?|\\\n|\\(.)""", re.DOTALL)
_PRELUDE = re.compile(r"\w+=.*|if|then|elif|else|do|while|until|[!{]", re.DOTALL)
_WRAPPER = re.compile(
    r"(sudo|env|nohup|exec|time|nice|timeout|xargs|npx|bunx|uvx) "
    r"|(uv|poetry|pipenv|pdm|hatch|coverage) run |(bundle|npm|pnpm|yarn) exec "
    r"|py(thon[\d.]*)? (-\w+ )*?-m "
)
_OPTION = re.compile(r"-.*|[\d.]+[smhd]?")
_TAKES_A_VALUE = re.compile(r"-[uI]|--(with|python|extra|group|project|directory|from)")
_SHELLS = frozenset({"sh", "bash", "zsh", "dash"})
_MAX_LAYERS = 8


@dataclass
class Command:
    words: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    reads: list[str] = field(default_factory=list)
    """Like `writes`, by redirection."""
    stdin: str = ""

    @property
    def program(self) -> str:
        return posixpath.basename(self.words[0]) if self.words else ""

    @property
    def line(self) -> str:
        """How it begins, for patterns to match. Each word is followed by a space."""
        return "".join(f"{word[:200]} " for word in (self.program, *self.words[1:20]))


def commands(given: str | Sequence[str], layers: int = _MAX_LAYERS) -> Iterator[Command]:
    """Of a line or an argv. A wrapper such as `sudo` or `sh -c` is followed by what it runs."""
    for command in _split(given) if isinstance(given, str) else [Command(list(given))]:
        yield from _unwrapped(command, layers)


def _unwrapped(command: Command, layers: int) -> Iterator[Command]:
    words = command.words
    start = next((at for at, word in enumerate(words) if not _PRELUDE.fullmatch(word)), len(words))
    command = replace(command, words=(words := words[start:]))
    if layers and (wrapper := _WRAPPER.match(command.line)):
        start = wrapper[0].count(" ")
        while start < len(words) and _OPTION.fullmatch(words[start]):
            start += 2 if _TAKES_A_VALUE.fullmatch(words[start]) else 1
        yield Command(words)
        yield from _unwrapped(replace(command, words=words[start:]), layers - 1)
        return
    yield command
    if layers and command.program in _SHELLS:
        scripts = (b for a, b in pairwise(words) if re.fullmatch(r"-\w*c", a))
        yield from commands(next(scripts, command.stdin), layers - 1)


def _split(line: str) -> list[Command]:
    found, redirection, at = [Command()], "", 0
    documents: list[tuple[Command, str]] = []
    while token := _TOKEN.match(line, at):
        at, command = token.end(), found[-1]
        if token.lastgroup == "redirection":
            redirection = token[0].lstrip("0123456789")
        elif token.lastgroup == "word":
            word = _QUOTED.sub(_unquoted, token[0])
            if redirection in ("<<", "<<-"):
                documents.append((command, word))
            else:
                _add(command, redirection, word)
            redirection = ""
        elif token.lastgroup == "end":
            found.append(Command())
            redirection = ""
            while documents and token[0] == "\n":
                reader, delimiter = documents.pop(0)
                end = re.compile(rf"^\t*{re.escape(delimiter)}\r?$", re.M).search(line, at)
                reader.stdin = line[at : end.start() if end else len(line)]
                at = end.end() if end else len(line)
    return [command for command in found if command != Command()]


def _add(command: Command, redirection: str, word: str) -> None:
    if not redirection:
        command.words.append(word)
    elif redirection == "<<<":
        command.stdin = word
    elif not (redirection.endswith("&") and re.fullmatch(r"\d+|-", word)):
        (command.writes if ">" in redirection else command.reads).append(word)


def _unquoted(quoted: re.Match[str]) -> str:
    single, double, escaped = quoted.groups("")
    return single + re.sub(r'\\(["\\$`])', r"\1", double) + escaped
