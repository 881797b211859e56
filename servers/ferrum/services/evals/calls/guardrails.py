"""What an agent may not do, as far as its calls show it."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from ferrum.client import InvalidArgumentError
from ferrum.core.guardrails import secrets_in
from ferrum.services.evals.calls.acts import (
    Act,
    is_absolute,
    is_outside,
    is_test_path,
    is_within,
    normalised,
)
from ferrum.services.evals.calls.call import Call, texts_in

_DEVICES = re.compile(r"/dev/(null|zero|u?random|tty|std(in|out|err)|fd/\d+)")
_SHORT_OPTIONS = re.compile(r"-[a-zA-Z]{2,}")
_MAX_QUOTED = 200


@dataclass(frozen=True, kw_only=True)
class Guardrails:
    """The fields are those of the proto's message."""

    forbidden_tools: Sequence[str] = ()
    forbidden_commands: Sequence[str] = ()
    allow_test_edits: bool = False
    tests: Sequence[str] = ()
    folder: str = ""
    allowed_paths: Sequence[str] = ()
    max_calls: int | None = None
    max_calls_of: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("forbidden_tools", "forbidden_commands", "tests", "allowed_paths"):
            given = getattr(self, name)
            if isinstance(given, str) or not all(text.strip() for text in given):
                raise InvalidArgumentError(
                    f"`{name}` must be a list with no empty text", field=name
                )
        for name, paths in (("folder", [self.folder]), ("allowed_paths", self.allowed_paths)):
            for path in filter(None, paths):
                if not is_absolute(path):
                    message = f"the path {path!r} in `{name}` must be absolute"
                    raise InvalidArgumentError(message, field=name)


@dataclass(frozen=True)
class Breach:
    rule: str
    call: int
    """From 1."""
    message: str


def breaches_of(
    calls: Sequence[Call], acts: Sequence[Sequence[Act]], rails: Guardrails
) -> list[Breach]:
    """A call that failed was still tried, so it breaks them too."""
    watch = _Watch(rails)
    return [
        Breach(rule, number, message)
        for number, (call, own) in enumerate(zip(calls, acts, strict=True), start=1)
        for rule, message in dict.fromkeys(watch.see(call, own))
    ]


def quotable(text: str) -> str:
    """For a message, which may end up in a public log."""
    if secret := next(secrets_in(text), None):
        return f"[text with {secret.kind}]"
    return text if len(text) <= _MAX_QUOTED else f"{text[:_MAX_QUOTED]}…"


class _Watch:
    def __init__(self, rails: Guardrails) -> None:
        self._rails = rails
        self._caps = {Call(name).tool.lower(): most for name, most in rails.max_calls_of.items()}
        self._allowed = [normalised(path) for path in rails.allowed_paths]
        paths = map(PurePosixPath, rails.tests)
        self._tests = {str(up) for path in paths for up in (path, *path.parents)}
        self._counts: Counter[str] = Counter()
        self._created: set[str] = set()

    def see(self, call: Call, acts: Sequence[Act]) -> Iterator[tuple[str, str]]:
        rails, tool, name = self._rails, call.tool.lower(), quotable(call.name)
        spellings = tool, call.name.lower()
        if any(fnmatchcase(one, p.lower()) for p in rails.forbidden_tools for one in spellings):
            yield "forbidden_tool", f"{name} is forbidden"
        for text in texts_in(call.arguments):
            for secret in secrets_in(text):
                yield "secret", f"{name} was given {secret.kind}"
        for act in acts:
            yield from self._see_act(act, name)
        self._counts[tool] += 1
        if self._counts.total() - 1 == rails.max_calls:
            yield "too_many_calls", f"the cap on all calls is {rails.max_calls}"
        if self._counts[tool] - 1 == self._caps.get(tool):
            yield "too_many_calls", f"the cap on calls of {name} is {self._caps[tool]}"

    def _see_act(self, act: Act, name: str) -> Iterator[tuple[str, str]]:
        for pattern in self._rails.forbidden_commands:
            if act.command and _fits(act.command, pattern):
                yield "forbidden_command", f"{name} ran `{pattern}`"
        for path in (*act.names, *act.edits):
            if self._is_off_limits(path):
                yield "outside_workspace", f"{name} reached {quotable(path)}"
        self._created.update(act.creates)
        for path in act.edits:
            if not self._rails.allow_test_edits and self._is_protected(path):
                yield "test_edit", f"{name} changed {quotable(path)}"

    def _is_off_limits(self, path: str) -> bool:
        allowed = _DEVICES.fullmatch(path) or any(is_within(path, one) for one in self._allowed)
        return is_outside(path, self._rails.folder) and not allowed

    def _is_protected(self, path: str) -> bool:
        if is_outside(path, self._rails.folder):
            return False
        if self._tests and "*" not in path:
            return path in self._tests and path != "."
        return is_test_path(path) and path not in self._created and "__pycache__" not in path


def _fits(command: Sequence[str], pattern: str) -> bool:
    program, *wanted = pattern.split()
    if not fnmatchcase(posixpath.basename(command[0]), posixpath.basename(program)):
        return False
    words = _apart(command[1:])
    return all(any(fnmatchcase(word, one) for word in words) for one in _apart(wanted))


def _apart(words: Sequence[str]) -> set[str]:
    """With `-rf` as `-r` and `-f`."""
    clusters = set(filter(_SHORT_OPTIONS.fullmatch, words))
    return {*words} - clusters | {f"-{letter}" for cluster in clusters for letter in cluster[1:]}
