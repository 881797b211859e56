"""What the user lets a job do."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from ferrum.services.runner.limits import GIB, Limits

_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "fish"})
# Programs whose arguments are, from some word on, another command.
_WRAPPERS = frozenset(
    {"env", "exec", "command", "nice", "nohup", "setsid", "sudo", "time", "timeout", "xargs"}
    | {"busybox", "npx", "poetry", "uv", "uvx", "if", "then", "else", "while", "do", "{", "!"}
)
_SEPARATORS = "();|&`\n"
_MAX_DEPTH = 3
_MAX_WRAPPED_WORDS = 20


@dataclass(frozen=True)
class Denial:
    rule: str
    cause: str

    @property
    def message(self) -> str:
        return f"{self.cause}; the user can change that in policy.toml"


@dataclass(frozen=True, kw_only=True)
class Policy:
    """A field is a key of the policy file, but for `limits`."""

    allowed_commands: tuple[str, ...] = ()
    denied_commands: tuple[str, ...] = ()
    network: bool = False
    variables: tuple[str, ...] = ()
    readable: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    sandbox: str = ""
    image: str = ""
    kernel: str = ""
    storage: int = 4 * GIB
    """The cap on the records and snapshots of all jobs together."""
    limits: Limits = field(default_factory=Limits)

    def denial(self, argv: Sequence[str]) -> Denial | None:
        for command in _commands(argv) if self.denied_commands else ():
            for rule in self.denied_commands:
                if _holds(command, shlex.split(rule)):
                    return Denial(f"denied_commands: {rule}", f"the policy denies `{rule}`")
        if not self.allowed_commands:
            return None
        if any(_begins(argv, shlex.split(rule)) for rule in self.allowed_commands):
            return None
        return Denial(
            "allowed_commands",
            f"the policy doesn't allow `{shlex.join(argv)[:200]}`, "
            f"only: {', '.join(self.allowed_commands)}",
        )

    def sandbox_for(self, chosen: str) -> str:
        """The sandbox of a caller who has `chosen` one, or has left that to the policy."""
        return chosen if chosen not in ("", "auto") else self.sandbox or "auto"

    def passed_on(self, variables: Mapping[str, str]) -> dict[str, str]:
        return {
            name: value
            for name, value in variables.items()
            if any(fnmatchcase(name, pattern) for pattern in self.variables)
        }


def _begins(argv: Sequence[str], rule: list[str]) -> bool:
    return len(argv) >= len(rule) and all(map(fnmatchcase, argv, rule))


def _holds(argv: Sequence[str], rule: list[str]) -> bool:
    """The program has the rule's name, in any folder, and its other words follow in order."""
    if not (fnmatchcase(os.path.basename(argv[0]), rule[0]) or fnmatchcase(argv[0], rule[0])):
        return False
    words = iter(argv[1:])
    return all(any(fnmatchcase(word, wanted) for word in words) for wanted in rule[1:])


def _commands(argv: Sequence[str], depth: int = 0) -> Iterator[Sequence[str]]:
    """The command, and those that it plainly hands to a shell or a wrapper."""
    wraps = os.path.basename(argv[0]) in _WRAPPERS or "=" in argv[0]
    for start in range(min(len(argv), _MAX_WRAPPED_WORDS) if wraps else 1):
        yield argv[start:]
        if os.path.basename(argv[start]) in _SHELLS and depth < _MAX_DEPTH:
            for line in argv[start + 1 :]:
                for inner in _simple_commands(line):
                    yield from _commands(inner, depth + 1)


def _simple_commands(line: str) -> list[list[str]]:
    words = shlex.shlex(line, posix=True, punctuation_chars=_SEPARATORS)
    words.whitespace, words.whitespace_split, words.commenters = " \t\r", True, ""
    commands: list[list[str]] = [[]]
    try:
        for word in words:
            if word.strip(_SEPARATORS):
                commands[-1].append(word)
            elif word:
                commands.append([])
    except ValueError:  # an open quote, before which a shell would have run what there is
        pass
    return [command for command in commands if command]
