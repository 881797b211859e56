"""One call's dealings with the ledger: reserved before it is made, and recorded however it ends."""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

from ferrum.api.metering.v1 import metering_pb2 as pb
from ferrum.api.metering.v1.metering_client import MeteringClient
from ferrum.client import FerrumError, InvalidArgumentError, UnavailableError, from_json
from ferrum.services.gateway.adapters.wires import Call, Tally

_LEASE_SECONDS = 60
_BYTES_OF_A_TOKEN = 3
"""For estimates. Prose has about four."""
_HIDDEN_PROMPT_TOKENS = 600
"""A host adds words of its own for tools."""
_LARGEST_CONTEXT = 1_100_000
_TOKENS_A_SECOND = 300
"""More than the hosted reasoning models write."""
_RECORD_PAUSES = (0.1, 1, 5, 20)

log = logging.getLogger(__name__)


@dataclass
class Till:
    metering: MeteringClient
    provider: str
    agent: str
    task: str
    call: Call
    size: int
    """Of the request, in bytes."""
    tally: Tally = field(default_factory=Tally)
    host_broke_off: bool = False
    _began: float = field(default_factory=time.monotonic)
    _counted: int | None = None
    """The input's tokens, if the host was asked for them."""
    _reservation: str = ""
    _renewing: asyncio.Task[None] | None = None

    async def reserve(self, count_input: Callable[[], Awaitable[int | None]]) -> None:
        """First on the safe side: no token is less than a byte. If that doesn't fit a budget, the
        host counts the input, and then the answer gets less room. Raises FerrumError."""
        counted = self.call.refers_elsewhere
        self._counted = await count_input() if counted else None
        most = self._counted if counted else self.size + _HIDDEN_PROMPT_TOKENS
        if not most or self.call.fields.get("prompt"):  # which no counter takes
            most = _LARGEST_CONTEXT
        while True:
            try:
                reserved = await self.metering.reserve(
                    provider=self.provider,
                    model=self.call.fields["model"],
                    input_tokens=most,
                    output_tokens=self.call.most_output,
                    web_searches=self.call.most_searches,
                    speed=self.call.terms.get("speed", ""),
                    service_tier=self.call.terms.get("service_tier", ""),
                    agent=self.agent,
                    task=self.task,
                    lease_seconds=_LEASE_SECONDS,
                )
            except FerrumError as error:
                if error.reason != "budget" or (counted and not self.call.shorten()):
                    raise
                if not counted:
                    self._counted, counted = await count_input(), True
                    most = self._counted or most
            else:
                self._reservation = reserved.reservation_id
                self._renewing = asyncio.create_task(self._renew())
                return

    async def settle(self, *, charged: bool) -> None:
        """`charged` is whether the host may have worked on it."""
        if self._renewing:
            self._renewing.cancel()
        tally = self.tally
        request = pb.RecordUsageRequest(
            provider=self.provider,
            model=tally.model[:200] or self.call.fields["model"],
            request_id=f"gateway-{secrets.token_hex(12)}",
            reservation_id=self._reservation,
            agent=self.agent,
            task=self.task,
            purpose="gateway",
            failed=tally.failed or not tally.ended,
            estimated=charged and not tally.final,
        )
        try:
            await self._record(request, self._usage() if charged else {})
        except InvalidArgumentError:  # the host's own counts make no sense
            request.estimated = True
            request.model = self.call.fields["model"]
            await self._record(request, self._estimate())

    def _usage(self) -> dict[str, object]:
        tally, guess = self.tally, self._estimate()
        stated = {"service_tier": tally.service_tier}
        if tally.final:
            return {**stated, **tally.usage}
        return {**stated, **guess, **tally.usage, "output_tokens": guess["output_tokens"]}

    def _estimate(self) -> dict[str, object]:
        """A host may finish an answer that isn't streamed although the client has left."""
        most = self.call.most_output
        output = math.ceil(self.tally.written / _BYTES_OF_A_TOKEN)
        is_streamed = self.call.fields.get("stream")
        if self.call.may_think_unseen or not is_streamed:
            output = max(output, math.ceil((time.monotonic() - self._began) * _TOKENS_A_SECOND))
        output = min(output, most) if is_streamed or self.host_broke_off else most
        read = self._counted or math.ceil(self.size / _BYTES_OF_A_TOKEN)
        return {**self.call.terms, "input_tokens": read, "output_tokens": output}

    async def _record(self, request: pb.RecordUsageRequest, usage: dict[str, object]) -> None:
        fields = {one.name: value for one, value in request.ListFields()}
        fields["usage"] = from_json({"usage": usage}, pb.RecordUsageRequest).usage
        for pause in _RECORD_PAUSES:
            try:
                await self.metering.record_usage(**fields)
                return
            except UnavailableError:
                await asyncio.sleep(pause)
        log.error("a call of %s went unrecorded: %s", request.model, usage)

    async def _renew(self) -> None:
        while self._reservation:
            await asyncio.sleep(_LEASE_SECONDS / 3)
            with suppress(FerrumError):
                await self.metering.renew_reservation(
                    reservation_id=self._reservation, lease_seconds=_LEASE_SECONDS
                )
