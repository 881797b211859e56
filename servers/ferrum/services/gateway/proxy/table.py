"""A configuration, checked and ready to serve. A request keeps the table that it began with."""

import ipaddress
import re
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import unquote

import aiohttp
from aiohttp import web

from ferrum.client.errors import InvalidArgumentError
from ferrum.core.listening import Address, Tls
from ferrum.services.gateway.proxy import config
from ferrum.services.gateway.proxy.admission import Door, Limiter, Verifier, digest_of
from ferrum.services.gateway.proxy.config import ConfigError, Place
from ferrum.services.gateway.proxy.pools import Pool
from ferrum.services.gateway.proxy.refusals import RefusalError
from ferrum.services.gateway.proxy.source import Source

if TYPE_CHECKING:
    from ferrum.services.gateway.proxy.exchange import Exchange

_READ_SECONDS = 60
_UNUSUAL = re.compile(r"[%;\\]|/[./]")
_UNRESERVED = re.compile(r"(?i)%(2[de]|3\d|[46][1-9a-f]|[57][\da]|5f|7e)")


class Adapter(Protocol):
    read_seconds: float
    """What suits its protocol, for a route that names none."""

    async def start(self) -> None:
        """Its table is about to be put in force."""

    async def serve(self, exchange: "Exchange") -> web.StreamResponse: ...

    def word(self, refusal: RefusalError) -> object:
        """The body of a refusal, as its protocol has them."""


AdapterFactory = Callable[["Table", config.Route, Place], Adapter]
"""Raises ConfigError."""


@dataclass(slots=True)
class Route:
    name: str
    settings: config.Route
    prefix: str
    """Without its last slash."""
    pool: Pool
    door: Door | None
    limiter: Limiter | None
    adapter: Adapter | None
    timeout: aiohttp.ClientTimeout

    def fit(self, host: str, path: str) -> tuple[int, int] | None:
        """How much of the host and of the path it names. None if it doesn't cover them."""
        if not (path.startswith(self.prefix) and path[len(self.prefix) :][:1] in "/"):
            return None
        if not (hosts := self.settings.hosts):
            return 0, len(self.prefix)
        if host in hosts:
            return len(host) + 1, len(self.prefix)
        suffixes = [len(one) - 1 for one in hosts if one[0] == "*" and host.endswith(one[1:])]
        return (max(suffixes), len(self.prefix)) if suffixes else None

    def described(self) -> dict[str, Any]:
        own = self.settings
        return {
            "name": self.name,
            **own.model_dump(include={"hosts", "path", "methods", "pool"}),
            "auth": [kind for kind, given in (("key", own.keys), ("jwt", own.jwt)) if given],
            "rate": own.rate or "",
            "adapter": own.adapter or "",
        }


class Table:
    """Raises InvalidArgumentError. Making one changes nothing of the `earlier` one."""

    def __init__(
        self, source: Source, adapters: Mapping[str, AdapterFactory], earlier: "Table | None" = None
    ) -> None:
        self.source, self.config = source, source.read()
        self.trusted = [ipaddress.ip_network(one) for one in self.config.trusted_proxies]
        self.pools: dict[str, Pool] = {}
        with source.blaming():
            self._check_planes(earlier)
            for name, pool in self.config.pools.items():
                try:
                    self.pools[name] = Pool(
                        name, pool, earlier.pools.get(name) if earlier else None
                    )
                except ssl.SSLError:
                    raise ConfigError(
                        ("pools", name, "ca_file"), "it has no certificate in PEM"
                    ) from None
            limiters = {_identity(r.settings): r.limiter for r in earlier.routes} if earlier else {}
            self.routes: list[Route] = []
            for number, route in enumerate(self.config.routes):
                self.routes.append(self._route(route, ("routes", number), adapters, limiters))
        self.routes.sort(key=_specificity, reverse=True)

    def match(self, host: str, method: str, path: str) -> tuple[Route, str]:
        """With the path as it is to be passed on. Raises RefusalError."""
        if not _UNUSUAL.search(path):
            return self._first(host, method, path), path
        # Servers differ in what they make of these, and none may find another route's files.
        path = _UNRESERVED.sub(lambda escape: unquote(escape[0]), path)
        segments = [part.partition(";")[0] for part in re.split(r"[/\\]+", unquote(path))]
        if {".", ".."} & {*segments} or "%00" in path:
            raise RefusalError(400, "the path has a dot segment or a NUL")
        route = self._first(host, method, re.sub("//+", "/", "/".join(segments)))
        if not route.fit(host, path):
            raise RefusalError(400, "the path is ambiguous; write it with plain, single slashes")
        return route, path

    def pool(self, name: str, place: Place) -> Pool:
        _require_among(name, self.pools, "pools", place)
        return self.pools[name]

    def _first(self, host: str, method: str, path: str) -> Route:
        """Only the most specific host and path count, so no method falls to a laxer route."""
        allowed: list[str] = []
        fitting = [(fit, route) for route in self.routes if (fit := route.fit(host, path))]
        best = max((fit for fit, _ in fitting), default=None)
        for route in (route for fit, route in fitting if fit == best):
            methods = route.settings.methods
            if not methods or method in methods or (method == "HEAD" and "GET" in methods):
                return route
            allowed += methods
        if allowed:
            raise RefusalError(405, "that method isn't allowed here", {"Allow": ", ".join(allowed)})
        raise RefusalError(404, "no route has that host and path")

    def _check_planes(self, earlier: "Table | None") -> None:
        now = self.config
        if not (now.admin_key or Address.parse(now.admin).is_loopback):
            raise ConfigError(("admin",), "beyond loopback it needs an `admin_key`")
        if now.tls:
            try:
                Tls(Path(now.tls.certificate), Path(now.tls.key or now.tls.certificate)).context()
            except InvalidArgumentError as error:
                raise ConfigError(("tls",), str(error)) from None
        if earlier is None:
            return
        for name in ("listen", "admin", "client_seconds"):
            if getattr(earlier.config, name) != getattr(now, name):
                raise ConfigError((name,), "changing it takes a restart")
        if (earlier.config.tls is None) != (now.tls is None):
            raise ConfigError(("tls",), "changing it takes a restart")

    def _route(
        self,
        route: config.Route,
        place: Place,
        adapters: Mapping[str, AdapterFactory],
        limiters: Mapping[object, Limiter | None],
    ) -> Route:
        name = route.name or f"route-{len(self.routes) + 1}"
        for other in self.routes:
            if other.name == name or _tie(other.settings, route):
                raise ConfigError(place, f"it has the name or the requests of {other.name}")
        adapter, limiter = None, limiters.get(_identity(route))
        if route.adapter:
            _require_among(route.adapter, adapters, "adapters", (*place, "adapter"))
            adapter = adapters[route.adapter](self, route, place)
        elif route.options:
            raise ConfigError((*place, "options"), "they are an adapter's, and the route has none")
        if not limiter or limiter.allowance != route.allowance:
            limiter = Limiter(route.allowance) if route.allowance else None
        read = route.read_seconds or (adapter.read_seconds if adapter else _READ_SECONDS)
        return Route(
            name=name,
            settings=route,
            prefix=route.path.rstrip("/"),
            pool=self.pool(route.pool, (*place, "pool")),
            door=self._door(route, place),
            limiter=limiter,
            adapter=adapter,
            timeout=aiohttp.ClientTimeout(
                total=None, connect=route.connect_seconds, sock_read=read
            ),
        )

    def _door(self, route: config.Route, place: Place) -> Door | None:
        keys, verifier = dict[bytes, str](), None
        for name in route.keys:
            _require_among(name, self.config.keys, "keys", (*place, "keys"))
            if keys.setdefault(digest_of(self.config.keys[name]), name) != name:
                raise ConfigError(("keys", name), "another key has the same secret")
        if route.jwt is not None:
            _require_among(route.jwt, self.config.jwt, "jwt", (*place, "jwt"))
            try:
                verifier = Verifier(self.config.jwt[route.jwt])
            except (ValueError, InvalidArgumentError) as error:
                raise ConfigError(("jwt", route.jwt), str(error)) from None
        return Door(keys, verifier) if keys or verifier else None


def _identity(route: config.Route) -> object:
    """Across a reload, in which one without a name may get another number."""
    return route.name or (frozenset(route.hosts), route.path.rstrip("/"), frozenset(route.methods))


def _tie(one: config.Route, other: config.Route) -> bool:
    """Whether a request could fit both equally well, and so pass by the keys of the later."""
    lists = (one.hosts, other.hosts), (one.methods, other.methods)
    meet = all(a == b or not set(a).isdisjoint(b) for a, b in lists)
    return meet and one.path.rstrip("/") == other.path.rstrip("/")


def _specificity(route: Route) -> tuple[bool, int, bool]:
    return bool(route.settings.hosts), len(route.prefix), bool(route.settings.methods)


def _require_among(name: str, known: Mapping[str, object], what: str, place: Place) -> None:
    if name not in known:
        raise ConfigError(place, f"{name!r} isn't among the {what}: {', '.join(known) or 'none'}")
