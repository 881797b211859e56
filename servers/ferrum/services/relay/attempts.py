"""One attempt at a fetch or a command."""

import asyncio
import gzip
import io
import re
import zlib
from typing import NamedTuple

import httpx2

from ferrum.api.relay.v1 import relay_pb2 as pb
from ferrum.api.runner.v1 import runner_pb2 as runner
from ferrum.client import Ferrum, FerrumError, LimitExceededError, UnavailableError
from ferrum.client.version import version
from ferrum.engines.addresses import web_url

_SECONDS, _BYTES, _REDIRECTS = 30, 1 << 20, 5
_MAY_PASS = (408, 425, 429, 500, 502, 503, 504)
_LONGEST_WAIT = 3600


class Attempt(NamedTuple):
    result: pb.GetJobResponse
    """It has succeeded unless this has an `error`."""
    may_pass: bool = False
    """The failure may be a passing one, so that another attempt is worth making."""
    wait: float = 0
    """How long the other side has asked to be left alone."""


def failed(error: object, *, may_pass: bool = False) -> Attempt:
    return Attempt(pb.GetJobResponse(error=str(error)), may_pass)


async def fetch(transport: httpx2.AsyncBaseTransport, request: pb.SubmitJobRequest) -> Attempt:
    seconds = request.timeout_seconds or _SECONDS
    try:
        async with asyncio.timeout(seconds):
            return await _follow(transport, request)
    except TimeoutError:
        return failed(f"it took longer than {seconds:g} seconds", may_pass=True)
    except httpx2.RequestError as error:
        cause = str(error) or type(error).__name__
        return failed(f"the connection failed: {cause}", may_pass=True)
    except FerrumError as error:
        return failed(error)


async def _follow(transport: httpx2.AsyncBaseTransport, request: pb.SubmitJobRequest) -> Attempt:
    """With no client, there is no jar in which one job's cookies could reach another's host."""
    url = web_url(request.url, "url")
    headers = {"user-agent": f"ferrum/{version()}", "accept": "*/*", "accept-encoding": "identity"}
    for _ in range(_REDIRECTS + 1):
        response = await transport.handle_async_request(httpx2.Request("GET", url, headers=headers))
        try:
            if not response.has_redirect_location:
                return await _read(response, url, request.max_bytes or _BYTES)
            url = web_url(str(url.join(response.headers["location"])), "location")
        except httpx2.InvalidURL:
            return failed("it redirects to something that is no address")
        finally:
            await response.aclose()
    return failed(f"it redirects more than {_REDIRECTS} times")


async def _read(response: httpx2.Response, url: httpx2.URL, limit: int) -> Attempt:
    try:
        content, status = await _content(response, limit + 1), response.status_code
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        return failed(f"its compressed answer is damaged: {error}")
    if len(content) > limit:
        return failed(f"the answer is larger than `max_bytes`, {limit:,}")
    result = pb.GetJobResponse(
        http_status=status,
        url=str(url),
        content_type=response.headers.get("content-type", "")[:200],
        size=len(content),
        content=content,
        error="" if response.is_success else f"the server answered {status}",
    )
    wait = re.fullmatch("[0-9]{1,9}", response.headers.get("retry-after", ""))
    return Attempt(result, status in _MAY_PASS, min(int(wait[0]), _LONGEST_WAIT) if wait else 0)


async def _content(response: httpx2.Response, enough: int) -> bytes:
    """Some servers compress unasked, and httpx would unpack a piece however large it comes out."""
    raw = bytearray()
    async for piece in response.aiter_raw():
        raw += piece
        if len(raw) >= enough:
            return bytes(raw)
    if response.headers.get("content-encoding", "").lower() == "gzip":
        return gzip.GzipFile(fileobj=io.BytesIO(raw)).read(enough)
    return bytes(raw)


async def compute(ferrum: Ferrum, request: pb.SubmitJobRequest) -> Attempt:
    try:
        ran = await ferrum.runner.run_command(
            argv=request.argv, timeout_seconds=request.timeout_seconds or None
        )
    except FerrumError as error:
        is_busy = isinstance(error, LimitExceededError) and error.reason == "rate"
        return failed(error, may_pass=is_busy or isinstance(error, UnavailableError))
    result = pb.GetJobResponse(stdout=ran.stdout, stderr=ran.stderr, runner_job_id=ran.job_id)
    if ran.status == runner.JOB_STATUS_EXITED:
        result.exit_code = ran.exit_code
        result.error = f"it exited with {ran.exit_code}" if ran.exit_code else ""
    else:
        ending = runner.JobStatus.Name(ran.status).removeprefix("JOB_STATUS_").lower()
        result.error = ran.message or f"it ended as {ending}"
    has_run = ran.status not in (runner.JOB_STATUS_DENIED, runner.JOB_STATUS_NOT_STARTED)
    is_lost = ran.status == runner.JOB_STATUS_LOST
    return Attempt(result, may_pass=is_lost or (has_run and request.retry_failures))
