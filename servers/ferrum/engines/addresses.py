"""HTTP to addresses that a caller chooses. It reaches nothing private, unless that is allowed."""

import asyncio
import ipaddress
import socket
from collections.abc import Sequence
from contextlib import suppress

import httpx2

from ferrum.client import InvalidArgumentError, PermissionDeniedError, PreconditionError

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_ROUTED = ipaddress.IPv6Network("2000::/3")
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
# Python's own list of private networks is short of these in some of its versions.
_NOT_PUBLIC = tuple(map(ipaddress.ip_network, ("192.0.0.0/24", "168.63.129.16/32", "2001::/23")))


def networks(setting: str) -> list[Network]:
    try:
        return [ipaddress.ip_network(one, False) for one in setting.replace(",", " ").split()]
    except ValueError as error:
        message = f"FERRUM_FETCH_ALLOW must be addresses or networks, such as 10.1.0.0/16: {error}"
        raise PreconditionError(message) from None


def is_permitted(address: Address, allowed: Sequence[Network]) -> bool:
    if isinstance(address, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    if any(address in network for network in allowed):
        return True
    if address.is_multicast or any(address in network for network in _NOT_PUBLIC):
        return False
    return address.is_global and (address.version == 4 or address in _ROUTED)


def web_url(text: str, field: str) -> httpx2.URL:
    try:
        url = httpx2.URL(text.strip())
        is_one = url.scheme in ("http", "https") and url.host and (url.port or 0) < 1 << 16
    except (httpx2.InvalidURL, ValueError) as error:
        raise InvalidArgumentError(f"`{field}` is no address: {error}", field=field) from None
    if not is_one:
        raise InvalidArgumentError(f"`{field}` must be an http or https address", field=field)
    if url.userinfo:
        raise InvalidArgumentError(
            f"`{field}` has a login in it, which would be stored", field=field
        )
    return url


async def require_permitted(url: httpx2.URL, allowed: Sequence[Network]) -> None:
    """To refuse early. A name that can't be resolved now may be later, and is checked then."""
    with suppress(httpx2.ConnectError):
        await _resolve(url.raw_host.decode(), allowed)


class GuardedTransport(httpx2.AsyncBaseTransport):
    """Connects to the very address that it has checked, so a name can't change in between.

    Each redirect passes through it again. It uses no proxy, which would resolve the name anew.
    """

    def __init__(self, allowed: Sequence[Network]) -> None:
        self._allowed = allowed
        # A kept connection would be known by its address alone, whatever name it was checked for.
        self._inner = httpx2.AsyncHTTPTransport(limits=httpx2.Limits(max_keepalive_connections=0))

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        """Raises PermissionDeniedError if any of the name's addresses is refused."""
        name = request.url.raw_host.decode()
        *earlier, last = await _resolve(name, self._allowed)
        for address in earlier:
            try:
                return await self._send(request, name, address)
            except httpx2.ConnectError:
                continue
        return await self._send(request, name, last)

    async def aclose(self) -> None:
        await self._inner.aclose()

    async def _send(self, request: httpx2.Request, name: str, address: Address) -> httpx2.Response:
        pinned = httpx2.Request(
            request.method,
            request.url.copy_with(host=str(address)),
            headers=request.headers,
            stream=request.stream,
            extensions={**request.extensions, "sni_hostname": name},
        )
        return await self._inner.handle_async_request(pinned)


async def _resolve(name: str, allowed: Sequence[Network]) -> list[Address]:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise httpx2.ConnectError(f"{name} can't be resolved") from error
    addresses = [*dict.fromkeys(ipaddress.ip_address(one[4][0]) for one in found)]
    if not all(is_permitted(address, allowed) for address in addresses):
        raise PermissionDeniedError(
            f"{name} is a private address; the operator can allow it in FERRUM_FETCH_ALLOW"
        )
    return addresses
