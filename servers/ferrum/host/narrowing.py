"""The context of a network caller: the server's own, less what its token and its call leave out."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ferrum.api.access.v1.access_pb2 import Token
from ferrum.client import CallContext
from ferrum.client.context import OPERATOR, USE


def granted(server: CallContext, token: Token) -> CallContext:
    """What a token may do at a server. Its roots stand alone if the server was given none."""
    grant = token.grant
    roots = tuple(map(Path, grant.roots))
    return replace(
        server,
        principal=f"token:{token.name}",
        scopes=frozenset({USE, OPERATOR} if grant.operator else {USE}),
        servers=_both(server.servers, frozenset(grant.servers) or None),
        read_only=grant.read_only,
        namespaces=frozenset(grant.namespaces) or None,
        roots=_overlap(server.roots, roots) if server.roots and roots else server.roots or roots,
    )


def narrowed(held: CallContext, stated: CallContext) -> CallContext:
    """What Ferrum's own client asks for. It can give rights up, and never gain one."""
    roots = [Path(os.path.realpath(root)) for root in stated.roots if root.is_absolute()]
    origin = stated.origin and Path(os.path.realpath(stated.origin))
    return replace(
        held,
        scopes=held.scopes & stated.scopes,
        servers=_both(held.servers, stated.servers),
        read_only=held.read_only or stated.read_only,
        namespaces=_both(held.namespaces, stated.namespaces),
        roots=_overlap(held.roots, roots) if stated.roots else held.roots,
        origin=origin if origin and held.reaches(origin) else None,
        # The inference server trusts a path in this field, so only the operator may put one there.
        model=stated.model if stated.model and not os.path.isabs(stated.model) else held.model,
        placements={k: v for k, v in held.placements.items() if k != stated.forwarded_to},
        run_id=stated.run_id,
        deadline=stated.deadline,
        patience=stated.patience,
        trace_id=stated.trace_id,
        span_id=stated.span_id,
    )


def _both(a: frozenset[str] | None, b: frozenset[str] | None) -> frozenset[str] | None:
    return b if a is None else a if b is None else a & b


def _overlap(these: Iterable[Path], those: Iterable[Path]) -> tuple[Path, ...]:
    pairs = [sorted((a, b), key=lambda path: len(path.parts)) for a in these for b in those]
    return tuple(dict.fromkeys(inner for outer, inner in pairs if inner.is_relative_to(outer)))
