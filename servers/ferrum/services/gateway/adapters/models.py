"""In front of a model host: it holds the key, keeps to the budgets, and falls back."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Literal

from aiohttp import web
from pydantic import Field

from ferrum.api.metering.v1 import metering_pb2 as pb
from ferrum.api.metering.v1.metering_client import MeteringClient
from ferrum.client import FerrumError, UnavailableError
from ferrum.services.gateway.adapters import events
from ferrum.services.gateway.adapters.till import Till
from ferrum.services.gateway.adapters.wires import ENDPOINTS, Call, Endpoint
from ferrum.services.gateway.proxy import config, websockets
from ferrum.services.gateway.proxy.config import ConfigError, Place, Secret, Section
from ferrum.services.gateway.proxy.exchange import Exchange, Reply
from ferrum.services.gateway.proxy.refusals import RefusalError, UpstreamError
from ferrum.services.gateway.proxy.table import Table

_WORTH_A_FALLBACK = frozenset({408, 429, 500, 502, 503, 504, 529})
_NOT_FOR_A_HOST = ("authorization", "x-api-key", "x-forwarded-", "forwarded", "cookie")
_MAX_HELD_EVENTS = 1000
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    404: "not_found_error",
    429: "rate_limit_error",
}


class Host(Section):
    api_key: Secret | None = None
    provider: str | None = None


class Fallback(Host):
    pool: str | None = None
    model: str | None = None


class Budget(Section):
    key: str
    usd: Annotated[float, Field(ge=0, le=10**9)] | None = None
    tokens: Annotated[int, Field(ge=0, le=10**15)] | None = None
    period: Literal["total", "day", "month"] = "total"

    def contradicts(self, other: "Budget") -> bool:
        limits = ((self.usd, other.usd), (self.tokens, other.tokens))
        return (self.key, self.period) == (other.key, other.period) and any(
            None not in pair and pair[0] != pair[1] for pair in limits
        )


class ModelOptions(Host):
    format: Literal["anthropic", "openai"]
    max_output_tokens: Annotated[int, Field(ge=1, le=10**6)] = 32_000
    fallbacks: list[Fallback] = Field([])
    budgets: list[Budget] = Field([])


@dataclass
class Ledger:
    metering: MeteringClient
    task: str = ""
    on_refusal: Callable[[FerrumError], None] = lambda _: None
    settling: set[asyncio.Task[None]] = field(default_factory=set)

    async def aclose(self) -> None:
        await asyncio.gather(*self.settling, return_exceptions=True)


class _FallBackError(Exception):
    """Nothing has reached the client, and there is another host to try."""


class Models:
    read_seconds: float = 600

    def __init__(self, ledger: Ledger, table: Table, route: config.Route, place: Place) -> None:
        options = table.source.section(ModelOptions, route.options, (*place, "options"))
        self._ledger, self._options = ledger, options
        if not (route.keys or route.jwt):
            raise ConfigError(place, "it needs `keys` or `jwt`, or anyone could spend from it")
        for number, budget in enumerate(options.budgets):
            where = (*place, "options", "budgets", number)
            if budget.key not in route.keys and not (route.jwt and budget.key.startswith("jwt:")):
                raise ConfigError((*where, "key"), "the route has no such key")
            if budget.usd is None and budget.tokens is None:
                raise ConfigError(where, "give `usd` or `tokens`")
            others = [one.adapter for one in table.routes if isinstance(one.adapter, Models)]
            earlier = [one for other in others for one in other._options.budgets]
            if any(map(budget.contradicts, [*earlier, *options.budgets[:number]])):
                raise ConfigError(where, "the key has another such budget; one covers all routes")
        own = Fallback(pool=route.pool).model_copy(
            update={"api_key": options.api_key, "provider": options.provider}
        )
        self._hosts = [(own, table.pool(route.pool, (*place, "pool")))]
        for number, host in enumerate(options.fallbacks):
            # A key goes only to the pool that it was given for.
            whole = host if host.pool else own.model_copy(update=host.model_dump(exclude_none=True))
            where = (*place, "options", "fallbacks", number, "pool")
            self._hosts.append((whole, table.pool(whole.pool or route.pool, where)))

    async def start(self) -> None:
        for budget in self._options.budgets:
            for unit, limit in ((pb.UNIT_USD, budget.usd), (pb.UNIT_TOKENS, budget.tokens)):
                if limit is not None:
                    await self._ledger.metering.set_budget(
                        labels=pb.Labels(agent=budget.key),
                        period=pb.Period.Value(f"PERIOD_{budget.period.upper()}"),
                        unit=unit,
                        limit=f"{limit:.9f}" if unit == pb.UNIT_USD else str(limit),
                    )

    def word(self, refusal: RefusalError) -> object:
        usual = "invalid_request_error" if refusal.status < 500 else "api_error"
        error = {"type": _ERROR_TYPES.get(refusal.status, usual), "message": str(refusal)}
        return {"type": "error", "error": error}

    async def serve(self, exchange: Exchange) -> web.StreamResponse:
        if websockets.is_wanted(exchange.request):
            raise RefusalError(426, "calls over a WebSocket can't be metered; use HTTP")
        exchange.headers.popall("content-length", None)
        exchange.headers["Accept-Encoding"] = "identity"
        if not (endpoint := self._endpoint(exchange)):
            self._sign(exchange, self._hosts[0][0])
            return await exchange.forward()
        body, fields = await events.request_of(exchange)
        events.require_exact(fields, "model", "stream", "n", "max_tokens", endpoint.limit)
        for host, pool in self._hosts:
            model = {"model": host.model} if host.model else {}
            call = Call(endpoint, fields | model, self._options.max_output_tokens)
            provider = host.provider or self._options.format
            till = Till(
                self._ledger.metering, provider, exchange.caller, self._ledger.task, call, len(body)
            )
            self._sign(exchange, host)
            exchange.route = replace(exchange.route, pool=pool)
            try:
                return await self._attempt(exchange, till, is_last=host is self._hosts[-1][0])
            except _FallBackError:
                exchange.on_retry(exchange.route.name)
        raise AssertionError("the last host doesn't fall back")

    def _endpoint(self, exchange: Exchange) -> Endpoint | None:
        """None for one that is free. The key is lent to nothing else, since that isn't metered."""
        path = exchange.target.partition("?")[0]
        method = exchange.request.method
        endpoints = ENDPOINTS[self._options.format]
        if method == "GET" and "models" in path.split("/")[-2:]:
            return None
        for one in endpoints if method == "POST" else ():
            if path.endswith(one.path) and "/threads/" not in path:
                return one
            if one.counter and path.endswith(one.path + one.counter):
                return None
        served = ", ".join(f"POST {one.path}" for one in endpoints)
        raise RefusalError(404, f"the gateway meters only {served}, and passes on GET /models")

    def _sign(self, exchange: Exchange, host: Host) -> None:
        headers = exchange.headers
        for name in [name for name in headers if name.lower().startswith(_NOT_FOR_A_HOST)]:
            headers.popall(name, None)
        if host.api_key and self._options.format == "anthropic":
            headers["X-API-Key"] = host.api_key
        elif host.api_key:
            headers["Authorization"] = f"Bearer {host.api_key}"

    async def _attempt(
        self, exchange: Exchange, till: Till, *, is_last: bool
    ) -> web.StreamResponse:
        try:
            await till.reserve(partial(_count_input, exchange, till.call))
        except FerrumError as error:
            if not is_last and error.reason == "budget":
                raise _FallBackError from error
            if isinstance(error, UnavailableError):
                raise RefusalError(503, str(error)) from None
            self._ledger.on_refusal(error)
            raise RefusalError(402, str(error), {"x-should-retry": "false"}) from None
        charged = True
        try:
            body = json.dumps(till.call.fields, ensure_ascii=False).encode(
                errors="backslashreplace"
            )
            with await exchange.send(exchange.route.pool, body) as reply:
                charged = reply.status < 300
                if reply.status in _WORTH_A_FALLBACK and not is_last:
                    raise _FallBackError
                if not charged:
                    return await exchange.answer(reply)
                return await _pass_on(exchange, reply, till, is_last=is_last)
        except UpstreamError as error:
            charged &= error.sent
            till.host_broke_off = error.status == 502
            if is_last or exchange.response is not None:
                raise
            raise _FallBackError from error
        finally:
            # A task of its own, which outlasts a client that has left.
            settling = asyncio.create_task(till.settle(charged=charged))
            self._ledger.settling.add(settling)
            settling.add_done_callback(self._ledger.settling.discard)
            await asyncio.shield(settling)


async def _pass_on(
    exchange: Exchange, reply: Reply, till: Till, *, is_last: bool
) -> web.StreamResponse:
    tally = till.tally
    if not events.is_stream(reply):
        reply.body = await events.whole(reply)
        tally.read_whole(events.as_object(reply.body))
        return await exchange.answer(reply)
    stream = _tallied(reply, till)
    held = list[bytes]()
    if not is_last:
        async for event in stream:
            held.append(event)
            if tally.failed:
                raise _FallBackError
            if tally.begun or len(held) > _MAX_HELD_EVENTS:
                break

    async def resumed() -> AsyncIterator[bytes]:
        yield b"".join(held)
        async for event in stream:
            yield event

    return await exchange.answer(reply, resumed())


async def _tallied(reply: Reply, till: Till) -> AsyncIterator[bytes]:
    tally = till.tally
    async for event in events.events(reply):
        tally.read_event(fields := events.as_object(data := events.data_of(event)))
        tally.ended |= data == b"[DONE]"
        if not (till.call.hides_usage and fields.get("usage") and not fields.get("choices")):
            yield event
    if not tally.ended:
        raise UpstreamError(502, "the model's stream ended before its last event", sent=True)


async def _count_input(exchange: Exchange, call: Call) -> int | None:
    if not (endpoint := call.endpoint).counter:
        return None
    path, mark, query = exchange.target.partition("?")
    counting = replace(exchange, target=path + endpoint.counter + mark + query)
    fields = {name: call.fields[name] for name in endpoint.counted if name in call.fields}
    try:
        with await counting.send(exchange.route.pool, json.dumps(fields).encode()) as reply:
            tokens = events.as_object(await events.whole(reply)).get("input_tokens")
    except UpstreamError:
        return None
    # Anthropic calls its count an estimate.
    return tokens + tokens // 50 if type(tokens) is int and 0 < tokens < 10**8 else None
