"""GitHub's REST API: pages, rate limits, and errors that say what to do."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import httpx2

from ferrum.client import FerrumError, InvalidArgumentError, NotFoundError, UnavailableError
from ferrum.client.errors import LimitExceededError, PermissionDeniedError, UnauthenticatedError
from ferrum.client.version import version

MAX_WAIT_SECONDS = 120

_TRIES, _MAX_PAGES = 4, 100
_WAIT_IF_UNSAID = 60


class RejectedError(InvalidArgumentError):
    """GitHub has found the request's content invalid, and has stored none of it."""


class Api:
    def __init__(
        self, url: str, token: str, sleep: Callable[[float], Awaitable[None]] = asyncio.sleep
    ) -> None:
        headers = {
            "authorization": f"Bearer {token}",
            "accept": "application/vnd.github+json",
            "x-github-api-version": "2022-11-28",
            "user-agent": f"ferrum/{version()}",
        }
        self._url, self._sleep = url.rstrip("/"), sleep
        # A redirect isn't followed, so that the token goes nowhere else.
        self._http = httpx2.AsyncClient(headers=headers, timeout=30)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def get(self, path: str) -> Any:
        return _content(await self._send("GET", path))

    async def every(self, path: str) -> list[Any]:
        items: list[Any] = []
        for page in range(1, _MAX_PAGES + 1):
            response = await self._send("GET", f"{path}?per_page=100&page={page}")
            items += _content(response)
            if "next" not in response.links:
                break
        return items

    async def post(self, path: str, body: object) -> Any:
        return _content(await self._send("POST", path, body))

    async def _send(self, method: str, path: str, body: object = None) -> httpx2.Response:
        """A write is sent again only if it was refused for the rate: else it may have been made."""
        failure: FerrumError
        for attempt in range(1, _TRIES + 1):
            try:
                response = await self._http.request(method, self._url + path, json=body)
            except httpx2.RequestError as error:
                wait, failure = 2.0**attempt / 4, _unreachable(self._url, type(error).__name__)
            else:
                if response.is_success:
                    return response
                wait, failure = _judged(response, attempt)
            is_safe = method == "GET" or isinstance(failure, LimitExceededError)
            if not (is_safe and wait and wait <= MAX_WAIT_SECONDS) or attempt == _TRIES:
                break
            await self._sleep(wait)
        raise failure


def _judged(response: httpx2.Response, attempt: int) -> tuple[float, FerrumError]:
    """How long to wait before another try, 0 if none would help, and the error if none does."""
    status, headers, said = response.status_code, response.headers, ""
    with suppress(ValueError, AttributeError):
        said = f"{response.json().get('message', '')} {response.json().get('errors', '')}"
    said = f"GitHub answered {status}: {' '.join(said.split())[:300]}".removesuffix(": ")
    spent = headers.get("x-ratelimit-remaining") == "0"
    limited = spent or "retry-after" in headers or "rate limit" in said.lower()
    if status == 429 or (status == 403 and limited):
        wait = float(_WAIT_IF_UNSAID)
        with suppress(KeyError, ValueError):
            reset = float(headers["x-ratelimit-reset"]) - time.time() if spent else wait
            wait = max(1, float(headers.get("retry-after", reset)))
        return wait, LimitExceededError(f"{said}; try again in {wait:.0f} seconds", reason="rate")
    if status >= 500:
        return 2.0**attempt / 4, UnavailableError(f"{said}; run it again, and nothing is repeated")
    if status == 401:
        return 0, UnauthenticatedError(f"{said}; check GITHUB_TOKEN")
    if status == 403:
        return 0, PermissionDeniedError(f"{said}; the token needs `pull-requests: write`")
    if status == 422:
        return 0, RejectedError(said)
    return 0, NotFoundError(f"{said}; check --repo and --pr, and that the token may read them")


def _content(response: httpx2.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        raise _unreachable(response.url.host, "its answer is no JSON") from None


def _unreachable(where: str, why: str) -> UnavailableError:
    return UnavailableError(
        f"GitHub's API at {where} can't be used: {why}; check the network and GITHUB_API_URL"
    )
