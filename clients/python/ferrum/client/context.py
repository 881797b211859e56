"""What every call carries besides its request: who calls, and what they may reach."""

import json
import os
import re
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from ferrum.client.errors import InvalidArgumentError, PermissionDeniedError

USE = "use"
"""The scope for every RPC that isn't kept for people."""
OPERATOR = "operator"
"""The scope for acts that only a person may do."""

PROVIDER_VARIABLES = frozenset({"ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"})

# What git and the sandbox need to know of a local caller. The sandbox passes on fewer still.
_VARIABLES = frozenset(
    {"PATH", "HOME", "USER", "LOGNAME", "LANG", "LANGUAGE", "TZ", "VIRTUAL_ENV", "JAVA_HOME"}
    | {"XDG_CONFIG_HOME", "EMAIL", "GNUPGHOME", "GPG_TTY", "SSH_AUTH_SOCK"}
    | {"GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"}
    | {"SYSTEMROOT", "USERPROFILE", "PATHEXT"}
)
_VARIABLE_PREFIXES = ("LC_", "GIT_AUTHOR_", "GIT_COMMITTER_")
_TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}")


def _new_trace_id() -> str:
    return secrets.token_hex(16)


@dataclass(frozen=True, kw_only=True)
class CallContext:
    """The door builds it, and nested calls only narrow it."""

    principal: str = "local"
    scopes: frozenset[str] = frozenset({USE})
    roots: tuple[Path, ...] = ()
    """The folders that the caller may work in, with symlinks resolved."""
    origin: Path | None = None
    """Set when the only root is a task's clone: the checkout whose toolchain it borrows."""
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
    environment: Mapping[str, str] = field(default_factory=dict)
    providers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Keys and addresses of hosted models, by variable name. Never stored or logged."""

    @classmethod
    def local(cls, roots: Iterable[Path | str], environ: Mapping[str, str] = os.environ) -> Self:
        """The context of a caller on this machine.

        Raises:
            InvalidArgumentError: A root isn't a folder.
        """
        return cls(
            roots=tuple(dict.fromkeys(_existing_folder(root) for root in roots)),
            sandbox=environ.get("FERRUM_SANDBOX", "").lower() or "auto",
            model=environ.get("FERRUM_MODEL", ""),
            environment={
                name: value
                for name, value in environ.items()
                if name in _VARIABLES or name.startswith(_VARIABLE_PREFIXES)
            },
            providers={name: environ[name] for name in PROVIDER_VARIABLES if environ.get(name)},
        )

    def new_call(self, *, patience: float | None, traceparent: object = None) -> Self:
        """The context for one more call through the same door.

        It has a trace of its own, unless the caller sent a valid W3C `traceparent`.
        """
        parent = _TRACEPARENT.fullmatch(traceparent) if isinstance(traceparent, str) else None
        trace_id, span_id = parent.groups() if parent else (_new_trace_id(), "")
        return replace(self, trace_id=trace_id, span_id=span_id, patience=patience)

    def nested(self) -> Self:
        """The context for calls that a service makes on this caller's behalf."""
        return replace(self, scopes=self.scopes - {OPERATOR})

    def within(self, folder: Path) -> Self:
        """This context with `folder`, which must be under one of its roots, as the only root."""
        if not self.reaches(folder):
            raise PermissionDeniedError(f"{folder} is outside the workspace roots")
        return replace(self, roots=(folder,))

    def in_clone(self, clone: Path, origin: Path) -> Self:
        """This context with the right to `origin` exchanged for a private clone of it."""
        return replace(self.within(origin), roots=(clone,), origin=origin)

    def reaches(self, path: Path) -> bool:
        """Whether a resolved path is under one of the roots."""
        return any(path.is_relative_to(root) for root in self.roots)

    def to_bytes(self) -> bytes:
        """The context as gRPC metadata."""
        fields = vars(self) | {"scopes": sorted(self.scopes)}
        return json.dumps(fields, default=os.fspath).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Read what `to_bytes` wrote, passing over fields that a newer version added."""
        try:
            sent = json.loads(data)
            known = {name: sent[name] for name in cls.__dataclass_fields__ if name in sent}
            known["scopes"] = frozenset(sent["scopes"])
            known["roots"] = tuple(map(Path, sent["roots"]))
            known["origin"] = Path(sent["origin"]) if sent.get("origin") else None
        except (ValueError, KeyError, TypeError) as error:
            raise InvalidArgumentError(f"the call's context is malformed: {error!r}") from error
        return cls(**known)


def _existing_folder(root: Path | str) -> Path:
    folder = Path(os.path.realpath(os.path.expanduser(root)))
    if not os.path.isdir(folder):
        problem = "is not a folder" if os.path.exists(folder) else "does not exist"
        raise InvalidArgumentError(f"{os.fspath(root)} {problem}, so it can't be a workspace root")
    return folder
