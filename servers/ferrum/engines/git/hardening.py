"""Which of git's settings name a program, and what takes their place.

Git can't be told to pass over a repository's configuration. But settings given in the environment
come last, and they reach the processes that git starts in submodules too.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ferrum.client import CallContext
from ferrum.core.workspace import trusted_path

LIST_SETTINGS = ("config", "--list", "--show-scope", "--show-origin", "-z")

_ALWAYS = {
    # Even the user's own hooks are off, since most of them run the repository's scripts.
    "core.hookspath": os.devnull,
    "core.fsmonitor": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "submodule.recurse": "false",
    "fetch.recursesubmodules": "false",
    "diff.submodule": "short",
    "status.submodulesummary": "false",
}

# Each setting that names a program, and its value when the user has none of their own.
_PROGRAMS_THAT_SHAPE_RESULTS = {
    r"core\.fsmonitor": "false",
    r"filter\..*\.(clean|smudge|process)": "",
    r"lfs\.extension\..*\.(clean|smudge)": "false",
    r"diff\.(external|.*\.command)": "false",
    r"diff\..*\.textconv": "cat",
    r"merge\..*\.driver": "false",
    r"gpg\.(openpgp\.)?program": "gpg",
    r"gpg\.x509\.program": "gpgsm",
    r"gpg\.ssh\.program": "ssh-keygen",
    r"gpg\.ssh\.defaultkeycommand": "false",
}
_PROGRAMS = _PROGRAMS_THAT_SHAPE_RESULTS | {
    r"core\.sshcommand": "ssh",
    r"core\.askpass|credential\.(.*\.)?helper": "",
    r"core\.alternaterefscommand|trailer\..*\.(cmd|command)": "true",
    r"alias\..*|interactive\.difffilter|tar\..*\.command": "false",
    r"(diff|merge)tool\..*\.(cmd|path)": "false",
    # git-lfs looks for this one anywhere in a key.
    r".*lfs.customtransfer.*path.*": "false",
    r"submodule\..*\.update": "none",
}
_HOOK = re.compile(r"hook\..*\.command")

# The first `remote.NAME.uploadpack` wins, so only an option can overrule it.
_OPTIONS = {
    "fetch": ("--upload-pack=git-upload-pack",),
    **dict.fromkeys(("diff", "log", "show"), ("--no-ext-diff", "--no-textconv")),
}


@dataclass(frozen=True)
class Setting:
    """One line of git's configuration."""

    key: str
    value: str
    trusted: bool
    """Whether it is the user's own, from a file that no repository or job could have written."""


@dataclass
class Overrides:
    """The settings that make a configuration safe."""

    values: dict[str, str] = field(default_factory=lambda: dict(_ALWAYS))
    skipped: list[str] = field(default_factory=list)
    """The overruled settings that could have changed a result."""
    disabled_filters: set[str] = field(default_factory=set)


def parse_settings(listing: bytes, folder: Path, context: CallContext) -> Iterator[Setting]:
    """Read the output of LIST_SETTINGS, as run in `folder`."""
    writable = [*context.roots, *filter(None, [context.origin])]
    fields = os.fsdecode(listing).split("\0")[:-1]
    for scope, origin, entry in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
        key, _, value = entry.partition("\n")
        file = Path(os.path.realpath(folder / origin.removeprefix("file:")))
        trusted = scope in ("system", "global") and not any(map(file.is_relative_to, writable))
        yield Setting(key, value, trusted)


def overrule(settings: Sequence[Setting]) -> Overrides:
    """Replace each program that an untrusted setting names by the user's own, or by none."""
    own = {_canonical(setting.key): setting.value for setting in settings if setting.trusted}
    overrides = Overrides()
    for setting in settings:
        key = setting.key
        if _HOOK.fullmatch(key):
            overrides.values[key] = "true"
        if setting.trusted or (inert := _inert_value(key)) is None:
            continue
        replacement = overrides.values.setdefault(key, own.get(_canonical(key), inert))
        if replacement == setting.value:
            continue
        if key not in overrides.skipped and _matches(_PROGRAMS_THAT_SHAPE_RESULTS, key):
            overrides.skipped.append(key)
        if key.startswith("filter.") and not replacement:
            driver = key.rpartition(".")[0]
            overrides.values[f"{driver}.required"] = "false"
            overrides.disabled_filters.add(driver.removeprefix("filter."))
    return overrides


def base_environment(context: CallContext) -> dict[str, str]:
    """The variables of every git process."""
    return {
        **context.environment,
        "PATH": trusted_path(context),
        "LC_ALL": "C",
        "GIT_PAGER": "cat",
        "GIT_EDITOR": ":",
        "GIT_SEQUENCE_EDITOR": ":",
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_OPTIONAL_LOCKS": "0",
        "GIT_NO_LAZY_FETCH": "1",
        "GIT_ALLOW_PROTOCOL": "",
    }


def command_environment(command: str, overrides: Overrides) -> dict[str, str]:
    """The variables that one command needs besides."""
    variables = {"GIT_CONFIG_COUNT": str(len(overrides.values))}
    for number, (key, value) in enumerate(overrides.values.items()):
        variables[f"GIT_CONFIG_KEY_{number}"] = key
        variables[f"GIT_CONFIG_VALUE_{number}"] = value
    if command in ("clone", "fetch"):
        variables["GIT_ALLOW_PROTOCOL"] = "file"
    return variables


def command_options(command: str) -> tuple[str, ...]:
    """The options that follow a command's name."""
    return _OPTIONS.get(command, ())


def _inert_value(key: str) -> str | None:
    return next((value for name, value in _PROGRAMS.items() if _matches([name], key)), None)


def _matches(patterns: Iterable[str], key: str) -> bool:
    # git-lfs reads subsections in any letter case, though git doesn't.
    return any(re.fullmatch(pattern, key, re.IGNORECASE) for pattern in patterns)


def _canonical(key: str) -> str:
    return "gpg.program" if key == "gpg.openpgp.program" else key
