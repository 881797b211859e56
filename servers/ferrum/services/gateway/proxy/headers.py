"""Which fields cross the gateway, by section 7.6 of RFC 9110. Repeated ones stay repeated."""

import ipaddress
import re
from collections.abc import Sequence
from functools import partial

from aiohttp import web
from multidict import CIMultiDict, MultiMapping, istr

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding"}
    | {"upgrade", "proxy-authenticate", "proxy-authorization"}
)
# Some servers read an underscore in a name as a hyphen.
_CLAIMS = ("x-forwarded-", "x_forwarded", "x-forwarded_", "forwarded", "x-real-ip", "x_real")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_FOR, _PROTO, _HOST, _VIA = map(
    istr, ("X-Forwarded-For", "X-Forwarded-Proto", "X-Forwarded-Host", "Via")
)


def end_to_end(headers: MultiMapping[str], claims: tuple[str, ...] = ()) -> CIMultiDict[str]:
    """Also without the fields whose names begin with one of `claims`."""
    dropped = _HOP_BY_HOP
    if (named := ",".join(headers.getall("connection", ())).lower()) not in ("", "keep-alive"):
        dropped |= {name.strip() for name in named.split(",")}
    return CIMultiDict(
        [
            (name, value)
            for name, value in headers.items()
            if (lower := name.lower()) not in dropped and not lower.startswith(claims)
        ]
    )


def is_text(headers: MultiMapping[str]) -> bool:
    """aiohttp would leave out the bytes that aren't UTF-8."""
    values = "".join(headers.values())
    return values.isascii() or not _NOT_UTF8.search(values)


def as_text(headers: CIMultiDict[str]) -> CIMultiDict[str]:
    """With such bytes read as Latin-1, which HTTP once prescribed."""
    if is_text(headers):
        return headers
    latin = partial(_NOT_UTF8.sub, lambda byte: chr(ord(byte[0]) & 0xFF))
    return CIMultiDict((name, latin(value)) for name, value in headers.items())


def for_upstream(
    request: web.BaseRequest, trusted: Sequence[Network], via: str
) -> tuple[CIMultiDict[str], str]:
    """With the client's address. Only a trusted proxy is believed about who came before it."""
    peer = client = request.remote or ""
    believed = bool(trusted) and _is_in(peer, trusted)
    headers = end_to_end(request.headers, () if believed else _CLAIMS)
    if believed:
        hops = [hop.strip() for value in headers.popall(_FOR, ()) for hop in value.split(",")]
        client = next((hop for hop in reversed(hops) if not _is_in(hop, trusted)), peer)
        if "forwarded" in headers:
            headers.add("Forwarded", f'for="[{peer}]"' if ":" in peer else f"for={peer}")
        peer = ", ".join([*hops, peer])
    headers[_FOR] = peer
    headers.setdefault(_PROTO, request.scheme)
    headers.setdefault(_HOST, request.headers.get("host", ""))
    headers.add(_VIA, f"{request.version.major}.{request.version.minor} {via}")
    return headers, client


def _is_in(address: str, networks: Sequence[Network]) -> bool:
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return False
    return any(parsed in network for network in networks)
