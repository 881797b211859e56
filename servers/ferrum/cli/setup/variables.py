"""Which of the user's variables a server needs, since clients pass on few or none."""

import os
import re
from collections import Counter
from collections.abc import Mapping

from ferrum.client.context import PROVIDER_VARIABLES

ROOTS = "FERRUM_WORKSPACE_ROOTS"
TOKEN = "FERRUM_TOKEN"
HIDDEN = "********"

_PREFIXES = ("FERRUM_", "OTEL_")
_NAMES = frozenset(
    {"XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "JAVA_HOME"}
    | {"HF_HOME", "HF_HUB_CACHE", "HF_ENDPOINT", "HF_TOKEN", "SSL_CERT_FILE"}
    | PROVIDER_VARIABLES
)
_PATH_SUFFIXES = ("_HOME", "_CACHE", "_FILE")
_SECRET_NAME = r"(?:TOKEN|KEY|SECRET|PASSWORD|HEADERS|AUTHORIZATION|CHAIN_URLS)"
_PASSWORD = re.compile(r"(://[^/:@\s\"]*:(?=[^/\s\"]*@)|password=)[^@&\s\"]+", re.IGNORECASE)
# A string in JSON, TOML or a shell, and the sign after it if it is a key.
_STRING = re.compile(r"""("(?:\\.|[^"\\\n])*"|'[^'\n]*')(\s*[:=])?""")
_ASSIGNMENT = re.compile(
    rf"""({_SECRET_NAME}[\w-]{{0,40}}["']?\s*[:=]\s*(["']))(?!\$)(?:\\.|(?!\2).)+""", re.IGNORECASE
)


def needed(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that change what Ferrum does, with paths made absolute. Roots aren't one."""
    return {
        name: os.path.abspath(os.path.expanduser(value)) if name.endswith(_PATH_SUFFIXES) else value
        for name, value in sorted(environ.items())
        if value and name != ROOTS and (name in _NAMES or name.startswith(_PREFIXES))
    }


def search_path(environ: Mapping[str, str]) -> list[str]:
    """The user's PATH, less the folders that depend on where a program starts."""
    folders = environ.get("PATH", os.defpath).split(os.pathsep)
    return list(dict.fromkeys(filter(os.path.isabs, folders)))


def is_secret(name: str, value: str) -> bool:
    return bool(re.search(_SECRET_NAME, name, re.IGNORECASE) or _PASSWORD.search(value))


def hide_secrets(diff: str, old: str, new: str) -> str:
    """The diff of a settings file, fit to show.

    Other servers' keys can have any name, so every value that the change leaves alone is hidden.
    """
    before, after = (Counter(found[1] for found in _STRING.finditer(text)) for text in (old, new))
    named = {found[0].removeprefix(found[1]) for found in _ASSIGNMENT.finditer(old + new)}

    def shown(found: re.Match[str]) -> str:
        value = found[1]
        changed = before[value] != after[value] and value[1:-1] not in named
        ours = changed or os.path.exists(value[1:-1])
        return found[0] if found[2] or ours else f"{value[0]}{HIDDEN}{value[0]}"

    diff = _STRING.sub(shown, diff)
    return _PASSWORD.sub(rf"\1{HIDDEN}", _ASSIGNMENT.sub(rf"\1{HIDDEN}", diff))
