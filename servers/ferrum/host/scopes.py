"""Which calls a context admits."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.descriptor_pb2 import MethodOptions
from google.protobuf.message import Message

from ferrum.api.options.v1 import options_pb2
from ferrum.client import CallContext, PermissionDeniedError
from ferrum.client.context import OPERATOR, USE
from ferrum.host.registry import SERVERS, server_name


def allows(context: CallContext, method: MethodDescriptor) -> bool:
    return _objection(context, method) is None


def authorize(context: CallContext, method: MethodDescriptor, request: Message) -> None:
    """Raises PermissionDeniedError, naming what the caller lacks."""
    if objection := _objection(context, method):
        raise PermissionDeniedError(objection)
    if context.namespaces is not None:
        namespace = getattr(request, "namespace", None)
        if namespace is not None and namespace not in context.namespaces:
            raise PermissionDeniedError(
                f"this token must set `namespace` to one of: {_listed(context.namespaces)}",
                field="namespace",
            )


def _objection(context: CallContext, method: MethodDescriptor) -> str | None:
    needs = _needs(method)
    if needs.scope not in context.scopes:
        return f"{method.name} needs the {needs.scope} scope"
    # Whoever is let in at all may ask `access` what they may do.
    if context.servers is not None and needs.server not in {*context.servers, "access"}:
        return f"this token can't call {needs.server} here, only: {_listed(context.servers)}"
    if context.servers is None and needs.opt_in and context.principal != CallContext.principal:
        return f"{needs.server} is off unless `ferrum serve` or the token names it"
    if context.read_only and needs.writes:
        return f"this token is read-only, and {method.name} may change something"
    return None


@dataclass(frozen=True)
class _Needs:
    server: str
    scope: str
    writes: bool
    opt_in: bool


@cache
def _needs(method: MethodDescriptor) -> _Needs:
    options: Any = method.GetOptions()
    harmless = options.idempotency_level == MethodOptions.NO_SIDE_EFFECTS
    server = server_name(method)
    return _Needs(
        server=server,
        opt_in=server in SERVERS and SERVERS[server].opt_in,
        scope=OPERATOR if options.Extensions[options_pb2.operator_only] else USE,
        writes=not (harmless or options.Extensions[options_pb2.tool].read_only),
    )


def _listed(names: frozenset[str]) -> str:
    return ", ".join(sorted(names)) or "none"
