"""Settings: flags, then FERRUM_* variables, then the user's file; and a repository's own file."""

import math
import os
import re
import shlex
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import platformdirs

from ferrum.client.context import ROUTING_VARIABLES
from ferrum.client.errors import InvalidArgumentError
from ferrum.client.home import data_folder, private_folder
from ferrum.client.remote import PLACEMENT_VARIABLE, Remote, placements
from ferrum.core.text import read_document

FILE_NAME = "ferrum.toml"

STRONGER_SANDBOXES = ("gvisor", "microvm", "docker", "podman")
"""Those that a request may ask for."""
SANDBOXES = ("auto", "bubblewrap", "landlock", "seatbelt", *STRONGER_SANDBOXES, "unconfined")

_ROUTES = {name.removeprefix("FERRUM_").lower(): name for name in sorted(ROUTING_VARIABLES)}
_LISTS = {"workspace_roots": os.pathsep, "fetch_allow": ",", "chain_urls": ",", "a2a_tokens": ","}
"""What separates the items of each in a variable. In the file it may be a TOML list."""
_CHOICES = {
    "sandbox": SANDBOXES,
    "dream": ("off", "quick", "full"),
    "kv_cache": ("auto", "f16", "q8_0", "q4_0"),
    "log_level": ("debug", "info", "warning", "error"),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A field `name` is the variable FERRUM_NAME and, but for `home`, a key in the user's file."""

    home: Path
    database_url: str = field(default="", repr=False)
    workspace_roots: tuple[Path, ...] = ()
    sandbox: str = "auto"
    model: str = ""
    embedding_model: str = "Xenova/all-MiniLM-L6-v2"
    model_cache: Path = field(default_factory=lambda: platformdirs.user_cache_path("ferrum"))
    model_idle_seconds: float = 300
    kv_cache: str = "auto"
    dream: str = "quick"
    probe_after_dream: bool = False
    daemon_idle_seconds: float = 300
    patience_seconds: float = 45
    silence_seconds: float = 15
    keep_days: int = 90
    log_level: str = ""
    otlp_endpoint: str = ""
    token: str = field(default="", repr=False)
    ca_file: str = ""
    defillama_api_url: str = "https://api.llama.fi"
    defillama_coins_url: str = "https://coins.llama.fi"
    defillama_yields_url: str = "https://yields.llama.fi"
    coingecko_url: str = "https://api.coingecko.com/api/v3"
    coingecko_api_key: str = field(default="", repr=False)
    chain_urls: str = field(default="", repr=False)
    markets_timeout_seconds: float = 15
    fetch_allow: str = ""
    a2a_tokens: str = field(default="", repr=False)
    max_machines: int = 64
    max_machine_snapshots: int = 64
    openstack_cloud: str = ""
    openstack_image: str = ""
    openstack_flavor: str = ""
    openstack_network: str = ""
    openstack_user: str = "ubuntu"
    routing: Mapping[str, str] = field(default_factory=dict)
    """Lists of models, with commas between them, by variable name."""
    placing: Mapping[str, str] = field(default_factory=dict, repr=False)
    """FERRUM_NAME_ADDRESS and FERRUM_NAME_TOKEN, for any server's name."""

    @classmethod
    def load(cls, environ: Mapping[str, str]) -> Self:
        """Read the settings. Raises InvalidArgumentError for a wrong name or value."""
        file = user_file(environ)
        saved = _read_toml(file)
        placing = _take_placing(saved, file)
        placing |= {k: v for k, v in environ.items() if v and PLACEMENT_VARIABLE.fullmatch(k)}
        # Clients that read no settings must find the data folder too, so the file can't name it.
        names = [one.name for one in fields(cls) if one.name not in ("home", "placing", "routing")]
        _refuse_unknown(saved, [*names, *_ROUTES], file)
        values: dict[str, Any] = {}
        for name in names:
            variable = f"FERRUM_{name.upper()}"
            if environ.get(variable):
                values[name] = _parse(name, environ[variable], variable)
            elif name in saved:
                values[name] = _parse(name, saved[name], f"{name} in {file}")
        routing = {
            variable: environ.get(variable) or _models(saved[key], f"{key} in {file}")
            for key, variable in _ROUTES.items()
            if environ.get(variable) or key in saved
        }
        return cls(home=data_folder(environ), placing=placing, routing=routing, **values)

    def remote(self, address: str) -> Remote:
        return Remote.at(address, {}, self.token, self.ca_file)

    def placements(self) -> dict[str, Remote]:
        shared = {"FERRUM_TOKEN": self.token, "FERRUM_CA_FILE": self.ca_file}
        return placements({**shared, **self.placing})

    def folder(self, name: str) -> Path:
        """A private folder under the data folder, made on first use."""
        return private_folder(self.home, name)


@dataclass(frozen=True, kw_only=True)
class PackageSettings:
    """How the tests of one folder run. With no command, its files decide."""

    test_command: tuple[str, ...] = ()
    test_report: str = ""
    """A glob for the JUnit XML that `test_command` writes."""


@dataclass(frozen=True, kw_only=True)
class RepositorySettings(PackageSettings):
    """All that a repository's file may say. None of it widens a root or says where keys go."""

    setup_command: tuple[str, ...] = ()
    setup_inputs: tuple[str, ...] = ()
    """Globs for what `setup_command` reads besides manifests and lock files."""
    packages: Mapping[str, PackageSettings] = field(default_factory=dict)
    """By folder."""

    @classmethod
    def load(cls, workspace: Path) -> Self:
        """Read the workspace's file, if it has one."""
        file = workspace / FILE_NAME
        if not Path(os.path.realpath(file)).is_relative_to(workspace):
            raise InvalidArgumentError(f"{file} is a link that leads out of the workspace")
        saved = _read_toml(file)
        _refuse_unknown(saved, [setting.name for setting in fields(cls)], file)
        inputs = saved.get("setup_inputs", [])
        packages = saved.get("packages", {})
        if not (isinstance(inputs, list) and all(isinstance(one, str) for one in inputs)):
            raise InvalidArgumentError(
                f'setup_inputs in {file} must be a list, such as ["tools/*"]'
            )
        if not (isinstance(packages, dict) and all(isinstance(t, dict) for t in packages.values())):
            raise InvalidArgumentError(f'packages in {file} must be tables: [packages."web/app"]')
        for name, table in packages.items():
            _refuse_unknown(table, ["test_command", "test_report"], f"packages.{name} in {file}")
        return cls(
            **vars(_package(saved, file)),
            setup_command=_words(saved.get("setup_command", []), f"setup_command in {file}"),
            setup_inputs=tuple(inputs),
            packages={name: _package(table, file) for name, table in packages.items()},
        )


def user_file(environ: Mapping[str, str]) -> Path:
    if base := environ.get("XDG_CONFIG_HOME"):
        return Path(base, "ferrum", FILE_NAME)
    return platformdirs.user_config_path("ferrum") / FILE_NAME


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_document(file)) if file.exists() else {}
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InvalidArgumentError(f"{file} is not valid TOML: {error}") from error


def _refuse_unknown(saved: Mapping[str, Any], names: list[str], file: Path | str) -> None:
    if unknown := [name for name in saved if name not in names]:
        raise InvalidArgumentError(f"{file} can't set {unknown[0]!r}; it takes {', '.join(names)}")


def _take_placing(saved: dict[str, Any], file: Path) -> dict[str, str]:
    """Takes the keys NAME_address and NAME_token out of `saved`, and gives them as variables."""
    return {
        variable: str(_parse(key, saved.pop(key), f"{key} in {file}"))
        for key in list(saved)
        if PLACEMENT_VARIABLE.fullmatch(variable := f"FERRUM_{key.upper()}")
    }


def _package(saved: Mapping[str, Any], file: Path) -> PackageSettings:
    command = saved.get("test_command", [])
    report = saved.get("test_report", "")
    if not isinstance(report, str):
        raise InvalidArgumentError(f'test_report in {file} must be text, such as "junit.xml"')
    words = _words(command, f"test_command in {file}")
    return PackageSettings(test_command=words, test_report=report)


def _parse(name: str, value: object, source: str) -> object:
    if name.endswith("_seconds"):
        return _seconds(value, source)
    if name.startswith("max_") or name == "keep_days":
        return _count(value, source)
    if name == "probe_after_dream":
        return _flag(value, source)
    if name in _LISTS and isinstance(value, list):
        value = _LISTS[name].join(map(str, value))
    if not isinstance(value, str):
        raise InvalidArgumentError(f"{source} must be text, not {value!r}")
    if name == "workspace_roots":
        return tuple(Path(root) for root in value.split(os.pathsep) if root)
    if name == "model_cache":
        return Path(value).expanduser().resolve()
    if choices := _CHOICES.get(name):
        if value.lower() not in choices:
            raise InvalidArgumentError(f"{source} is {value!r}; use one of {', '.join(choices)}")
        return value.lower()
    return value


def _models(value: object, source: str) -> str:
    names = value if isinstance(value, list) else [value]
    if not all(isinstance(name, str) for name in names):
        raise InvalidArgumentError(f"{source} must be a model's name, or a list of them")
    return ",".join(map(str, names))


def _flag(value: object, source: str) -> bool:
    if (word := str(value).lower()) not in ("true", "false", "1", "0"):
        raise InvalidArgumentError(f"{source} is {value!r}; use true or false")
    return word in ("true", "1")


def _count(value: object, source: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", str(value)):
        raise InvalidArgumentError(f"{source} is {value!r}; use a whole number")
    return int(str(value))


def _seconds(value: object, source: str) -> float:
    try:
        if 2 <= (seconds := float(str(value))) < math.inf:
            return seconds
    except ValueError:
        pass
    raise InvalidArgumentError(f"{source} is {value!r}; use a number of seconds, at least 2")


def _words(value: object, source: str) -> tuple[str, ...]:
    if isinstance(value, list) and all(isinstance(word, str) for word in value):
        return tuple(value)
    if not isinstance(value, str):
        raise InvalidArgumentError(f'{source} must be a command, such as "npm test"')
    try:
        words = shlex.split(value)
    except ValueError as error:
        raise InvalidArgumentError(f"{source} can't be split into words: {error}") from error
    has_operator = not {"&&", "||", ";", "|", ">"}.isdisjoint(words)
    if not (has_operator or re.match(r"\s*\w+=", value)):
        return tuple(words)
    line = value.strip()
    if not line.endswith((")", ";")):
        line += ' "$@"'  # whatever is appended to the command goes to the line's last program
    return ("sh", "-c", line, "sh")
