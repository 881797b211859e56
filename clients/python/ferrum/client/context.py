"""What every call carries besides its request: who calls, and what they may reach."""

import json
import math
import os
import re
import secrets
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from ferrum.client.errors import InvalidArgumentError, PermissionDeniedError
from ferrum.client.home import variables_for_jobs
from ferrum.client.remote import Remote, placements

USE = "use"
"""The scope for every RPC that isn't kept for people."""
OPERATOR = "operator"
"""The scope for acts that only a person may do."""
AGENT = "agent"
"""The scope for what servers ask only of each other, within a process. No channel takes it."""

PROVIDER_VARIABLES = frozenset(
    f"{host}_{setting}"
    for host in ("ANTHROPIC", "DEEPSEEK", "OPENAI")
    for setting in ("API_KEY", "BASE_URL")
) | {"OLLAMA_API_KEY", "OLLAMA_HOST"}
ROUTING_VARIABLES = frozenset(
    {"FERRUM_ANTHROPIC_MODEL", "FERRUM_FALLBACK_MODELS"}
    | {f"FERRUM_ROUTE_{purpose}" for purpose in ("FILES", "SUMMARY", "CODE", "REFLECTION")}
)
_MODEL_HOSTS = (
    "AZURE|CEREBRAS|COHERE|DASHSCOPE|DEEPSEEK|FIREWORKS_AI|GEMINI|GROQ|HOSTED_VLLM|LM_STUDIO|"
    "MISTRAL|MOONSHOT|OLLAMA|OPENROUTER|PORTKEY|REQUESTY|TOGETHERAI|XAI"
)
AGENT_SETTING = re.compile(
    r"(ANTHROPIC|OPENAI|MSWEA|LITELLM)_\w+|CODEX_(HOME|API_KEY|ACCESS_TOKEN|CA_CERTIFICATE)"
    r"|CLAUDE_(CONFIG_DIR|CODE_(OAUTH_TOKEN|SUBAGENT_MODEL|(USE|SKIP|MAX|DISABLE)_\w+))"
    rf"|({_MODEL_HOSTS})_API_(KEY|BASE|VERSION)|DISABLE_(TELEMETRY|ERROR_REPORTING)|DO_NOT_TRACK"
)
"""The names of the coding agents' logins and settings."""
NETWORK_SETTING = re.compile(
    r"(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS"
)

# What git and the sandbox need to know of a local caller. The sandbox passes on fewer still.
_VARIABLES = frozenset(
    {"PATH", "HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "TZ", "VIRTUAL_ENV", "JAVA_HOME"}
    | {"XDG_CONFIG_HOME", "EMAIL", "GNUPGHOME", "GPG_TTY", "SSH_AUTH_SOCK"}
    | {"GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"}
    | {"XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"}
    | {"SYSTEMROOT", "USERPROFILE", "PATHEXT"}
)
_VARIABLE_PREFIXES = ("LC_", "GIT_AUTHOR_", "GIT_COMMITTER_", "DOCKER_", "CONTAINER")
_TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}")


def _new_trace_id() -> str:
    return secrets.token_hex(16)


@dataclass(frozen=True, kw_only=True)
class CallContext:
    """The door builds it, and nested calls only narrow it."""

    principal: str = "local"
    scopes: frozenset[str] = frozenset({USE})
    servers: frozenset[str] | None = None
    """The servers that the caller may call, if not all."""
    read_only: bool = False
    namespaces: frozenset[str] | None = None
    """The namespaces that the caller may use, if not all."""
    roots: tuple[Path, ...] = ()
    """The folders that the caller may work in, with symlinks resolved."""
    origin: Path | None = None
    """Set when the only root is a task's clone: the checkout whose toolchain it borrows."""
    stands_for: Path | None = None
    """Set when the root stands in for a folder that the caller gave, perhaps on another node."""
    run_id: str = ""
    deadline: float | None = None
    """When the call fails if it hasn't ended, in seconds since the epoch."""
    patience: float | None = None
    """The seconds after which long work answers `running` and an id. None waits for its end."""
    trace_id: str = field(default_factory=_new_trace_id)
    span_id: str = ""
    """The span within that trace which makes the call, if spans are recorded."""
    sandbox: str = "auto"
    model: str = ""
    """The caller's choice for requests that name none."""
    routing: Mapping[str, str] = field(default_factory=dict)
    """Its fallbacks and its models for each purpose, by variable name."""
    environment: Mapping[str, str] = field(default_factory=dict)
    providers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Keys and addresses of hosted models, by variable name. Never stored or logged."""
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Those that the policy may let a job have. Never stored or logged."""
    for_agents: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The variables that one coding agent or another needs. Never stored or logged."""
    placements: Mapping[str, Remote] = field(default_factory=dict)
    """The servers that this caller has at other addresses, by name."""
    forwarded_to: str = ""
    """The server whose placement brought the call here, so that it isn't sent on in a circle."""

    @classmethod
    def local(cls, roots: Iterable[Path | str], environ: Mapping[str, str] = os.environ) -> Self:
        """The context of a caller on this machine.

        Raises:
            InvalidArgumentError: A root isn't a folder.
        """
        return cls(
            roots=tuple(dict.fromkeys(existing_folder(root) for root in roots)),
            sandbox=environ.get("FERRUM_SANDBOX", "").lower() or "auto",
            model=environ.get("FERRUM_MODEL", ""),
            routing={name: environ[name] for name in ROUTING_VARIABLES if environ.get(name)},
            environment={
                name: value
                for name, value in environ.items()
                if name in _VARIABLES or name.startswith(_VARIABLE_PREFIXES)
            },
            providers={name: environ[name] for name in PROVIDER_VARIABLES if environ.get(name)},
            variables=variables_for_jobs(environ),
            for_agents={
                name: value
                for name, value in environ.items()
                if value and (AGENT_SETTING.fullmatch(name) or NETWORK_SETTING.fullmatch(name))
            },
            placements=placements(environ),
        )

    def new_call(self, *, patience: float | None, traceparent: object = None) -> Self:
        """The context for one more call through the same door.

        It has a trace of its own, unless the caller sent a valid W3C `traceparent`.
        """
        parent = _TRACEPARENT.fullmatch(traceparent) if isinstance(traceparent, str) else None
        trace_id, span_id = parent.groups() if parent else (_new_trace_id(), "")
        return replace(self, trace_id=trace_id, span_id=span_id, patience=patience)

    def nested(self) -> Self:
        """The context for calls that a service makes on this caller's behalf.

        `servers` and `read_only` say what a caller may ask for, not what doing that takes.
        """
        return replace(self.without_operator(), servers=None, read_only=False)

    def without_operator(self) -> Self:
        return replace(self, scopes=self.scopes - {OPERATOR})

    def without_secrets(self) -> Self:
        """What may be stored. Keys, and the tokens of other servers, stay in memory."""
        return replace(self, providers={}, variables={}, for_agents={}, placements={})

    def within(self, folder: Path) -> Self:
        """This context with `folder`, which must be under one of its roots, as the only root."""
        if not self.reaches(folder):
            raise PermissionDeniedError(f"{folder} is outside the workspace roots")
        return replace(self, roots=(folder,))

    def in_clone(self, clone: Path, origin: Path) -> Self:
        """This context with the right to `origin` exchanged for a private clone of it.

        A clone of a clone borrows from the same checkout.
        """
        return replace(self.within(origin), roots=(clone,), origin=self.origin or origin)

    def reaches(self, path: Path) -> bool:
        """Whether a resolved path is under one of the roots."""
        return any(path.is_relative_to(root) for root in self.roots)

    def to_bytes(self) -> bytes:
        """The context as gRPC metadata, without the fields that have their default."""
        stated = {name: value for name, value in vars(self).items() if value != _DEFAULTS[name]}
        return json.dumps(stated, default=_plain).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Read what `to_bytes` wrote, passing over fields that a newer version added."""
        try:
            sent = json.loads(data)
            known = {k: v for k, v in sent.items() if k in _READERS and v is not None}
            return cls(**{name: _READERS[name](value) for name, value in known.items()})
        except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise InvalidArgumentError(f"the call's context is malformed: {error}") from error


_DEFAULTS = vars(CallContext(trace_id=""))


def _plain(value: Any) -> object:
    if isinstance(value, Remote):
        return vars(value)
    return sorted(value) if isinstance(value, frozenset) else os.fspath(value)


def _matching(pattern: str) -> Callable[[Any], str]:
    match = re.compile(pattern).fullmatch

    def read(value: Any) -> str:
        if not match(value):
            raise ValueError(f"{value[:80]!r} doesn't match {pattern}")
        return str(value)

    return read


def _seconds(value: Any) -> float:
    if not math.isfinite(value):
        raise ValueError(f"{value} is no number of seconds")
    return float(value)


_text = _matching(r"[^\x00]*")
_name = _matching(r"[^\x00\ud800-\udfff]{0,4096}")

_READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("principal", "run_id", "sandbox", "model", "forwarded_to"), _name),
    **dict.fromkeys(("servers", "namespaces"), lambda v: frozenset(map(_name, v))),
    **dict.fromkeys(("deadline", "patience"), _seconds),
    **dict.fromkeys(("routing", "environment", "providers", "variables", "for_agents"), dict),
    "scopes": lambda names: frozenset(map(_name, names)) - {AGENT},
    "read_only": bool,
    "roots": lambda paths: tuple(Path(_text(path)) for path in paths),
    **dict.fromkeys(("origin", "stands_for"), lambda path: Path(_text(path))),
    "trace_id": _matching("[0-9a-f]{32}"),
    "span_id": _matching("([0-9a-f]{16})?"),
    "placements": lambda remotes: {name: Remote(**fields) for name, fields in remotes.items()},
}


def existing_folder(root: Path | str) -> Path:
    folder = Path(os.path.realpath(os.path.expanduser(root)))
    if not os.path.isdir(folder):
        problem = "is not a folder" if os.path.exists(folder) else "does not exist"
        raise InvalidArgumentError(f"{os.fspath(root)} {problem}, so it can't be a workspace root")
    return folder
