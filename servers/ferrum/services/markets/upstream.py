"""One public API, asked as seldom and as politely as will do."""

import asyncio
import random
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from email.utils import parsedate_to_datetime
from typing import Any, Generic, TypeVar

import httpx2
from pydantic import TypeAdapter, ValidationError

from ferrum.api.markets.v1.markets_pb2 import Source
from ferrum.client import PreconditionError, UnavailableError

T = TypeVar("T")

_TRIES = 3
_FIRST_WAIT, _LONGEST_WAIT = 0.25, 3
_FIRST_REST, _LONGEST_REST = 5, 900
_STALE_SECONDS = 3600
_MAX_KEPT = 256
_MAX_BYTES = 64 << 20


@dataclass(frozen=True)
class Answer(Generic[T]):
    value: T
    name: str
    host: str
    at: float
    stale: bool = False

    @property
    def source(self) -> Source:
        source = Source(name=self.name, host=self.host, stale=self.stale)
        source.fetched_at.FromMilliseconds(int(self.at * 1000))
        return source


@dataclass
class _Kept:
    answer: Answer[Any] | None = None
    asking: asyncio.Lock = field(default_factory=asyncio.Lock)


class _BusyError(Exception):
    """A failure that another try may not meet."""

    def __init__(self, problem: str, retry_after: float = 0) -> None:
        super().__init__(problem)
        self.retry_after = retry_after


class Upstream:
    """A path or a login in its address may be a key, so only the host is ever shown."""

    def __init__(
        self,
        http: httpx2.AsyncClient,
        name: str,
        url: str,
        timeout: float,
        headers: Mapping[str, str] | None = None,
        now: Callable[[], float] = time.time,
    ) -> None:
        self._http, self._name, self._timeout, self._now = http, name, timeout, now
        self._url, self._headers = url.strip(), headers or {}
        self._host = _host_of(self._url, name)
        self._kept: OrderedDict[Hashable, _Kept] = OrderedDict()
        self._failures = 0
        self._rests_until = 0.0
        self._last_problem = ""

    async def get(
        self, path: str, shape: TypeAdapter[T], fresh_for: float, **query: str
    ) -> Answer[T]:
        key = (path, *sorted(query.items()))
        return await self.cached(
            key, fresh_for, lambda: self.ask(path, shape, params=query or None)
        )

    async def cached(
        self, key: Hashable, fresh_for: float, ask: Callable[[], Awaitable[T]]
    ) -> Answer[T]:
        """Callers that want the same at once share one asking."""
        kept = self._kept.setdefault(key, _Kept())
        self._kept.move_to_end(key)
        if len(self._kept) > _MAX_KEPT:
            self._kept.popitem(last=False)
        async with kept.asking:
            if kept.answer and self._now() - kept.answer.at < fresh_for:
                return kept.answer
            try:
                async with asyncio.timeout(self._timeout):
                    kept.answer = Answer(await ask(), self._name, self._host, self._now())
                return kept.answer
            except TimeoutError:
                error = self._rest(f"didn't answer within {self._timeout:g} seconds")
            except UnavailableError as unavailable:
                error = unavailable
            if kept.answer and self._now() - kept.answer.at < _STALE_SECONDS:
                return replace(kept.answer, stale=True)
            raise error

    async def ask(self, path: str, shape: TypeAdapter[T], **request: Any) -> T:
        """A POST if there is `json`. Only for use within `cached`, which bounds its time."""
        if (left := self._rests_until - self._now()) > 0:
            raise self.failure(
                f"{self._last_problem}; it is left alone for {left:.0f} more seconds"
            )
        body = await self._persist(path, request)
        self._failures = 0
        try:
            return await asyncio.to_thread(shape.validate_json, body)
        except ValidationError as error:
            raise self.failure("answered in a form that isn't the documented one") from error

    def failure(self, problem: str) -> UnavailableError:
        return UnavailableError(f"{self._name} at {self._host} {problem}")

    async def _persist(self, path: str, request: Mapping[str, Any]) -> bytes:
        tries = 0
        while True:
            try:
                return await self._send(path, request)
            except _BusyError as busy:
                wait = max(busy.retry_after, _FIRST_WAIT * 2**tries * random.uniform(1, 1.5))
                if (tries := tries + 1) == _TRIES or wait > _LONGEST_WAIT:
                    raise self._rest(str(busy), busy.retry_after) from None
            await asyncio.sleep(wait)

    async def _send(self, path: str, request: Mapping[str, Any]) -> bytes:
        method = "POST" if "json" in request else "GET"
        body = bytearray()
        url = self._url.rstrip("/") + path if path else self._url
        try:
            async with self._http.stream(method, url, headers=self._headers, **request) as response:
                if (status := response.status_code) == 429 or status >= 500:
                    problem = "is limiting the rate" if status == 429 else f"answered {status}"
                    raise _BusyError(problem, self._retry_after(response.headers))
                if status != 200:
                    remedy = "; check its key" if status in (401, 403) else ""
                    raise self.failure(f"answered {status}{remedy}")
                async for piece in response.aiter_bytes():
                    body += piece
                    if len(body) > _MAX_BYTES:
                        raise self.failure(f"sent more than {_MAX_BYTES >> 20} MiB")
        except httpx2.RequestError as error:
            raise _BusyError(f"can't be reached ({type(error).__name__})") from None
        return bytes(body)

    def _retry_after(self, headers: httpx2.Headers) -> float:
        stated = headers.get("retry-after", "")
        with suppress(ValueError, OverflowError):
            if stated.isdigit():
                return int(stated)
            return parsedate_to_datetime(stated).timestamp() - self._now()
        return 0

    def _rest(self, problem: str, retry_after: float = 0) -> UnavailableError:
        """Each rest in a row is twice as long. Calls that fail together count once."""
        if self._rests_until <= self._now():
            rest = max(retry_after, _FIRST_REST * 2 ** min(self._failures, 10))
            self._failures += 1
            self._rests_until, self._last_problem = self._now() + min(rest, _LONGEST_REST), problem
        return self.failure(problem)


def _host_of(url: str, name: str) -> str:
    with suppress(httpx2.InvalidURL):
        if (parsed := httpx2.URL(url)).scheme in ("http", "https") and parsed.host:
            return parsed.netloc.decode()
    raise PreconditionError(f"the address that is set for {name} isn't an http or https URL")
