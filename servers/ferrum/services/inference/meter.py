"""Each attempt's dealings with the metering server: reserved before, recorded after."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from decimal import Decimal

from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.api.metering.v1.metering_client import MeteringClient
from ferrum.client import CallContext, Ferrum, FerrumError, UnavailableError
from ferrum.services.inference.engine import Usage

LEASE_SECONDS = 60

_MAX_MODEL_NAME = 200
_RECORD_PAUSES = (0.1, 1, 5, 20)

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Attempt:
    provider: str
    model: str
    most: Usage
    """What it can't exceed."""
    usage: Usage = field(default_factory=Usage)
    """Kept up to date by whoever makes the attempt."""
    reservation: str = ""
    lapse: FerrumError | None = None
    """Set when its reservation has run out and there is no room for another: it must stop."""

    def __post_init__(self) -> None:
        # A path may be longer than the ledger's names, and its end says the most.
        self.model = self.model[-_MAX_MODEL_NAME:]


class Meter:
    """Of one call, which may take several attempts."""

    def __init__(
        self,
        client: MeteringClient,
        charge: pb.Charge,
        purpose: str,
        pending: set[asyncio.Task[None]],
    ) -> None:
        self.cost: Decimal | None = Decimal(0)
        self._client = client
        self._charge = charge
        self._purpose = purpose
        self._pending = pending

    @asynccontextmanager
    async def metering(self, attempt: Attempt) -> AsyncIterator[None]:
        """However the block ends, the attempt is recorded with the usage that it has by then."""
        await self._reserve(attempt)
        renewing = asyncio.create_task(self._renew(attempt))
        failed = True
        try:
            yield
            failed = False
        finally:
            # A task of its own, since a caller that has left may be cancelled again and again.
            recording = asyncio.create_task(self._record(attempt, failed, renewing))
            self._pending.add(recording)
            recording.add_done_callback(self._pending.discard)
            await asyncio.shield(recording)

    async def _reserve(self, attempt: Attempt) -> None:
        reserved = await self._client.reserve(
            provider=attempt.provider,
            model=attempt.model,
            input_tokens=attempt.most.input_tokens,
            output_tokens=attempt.most.output_tokens,
            agent=self._charge.agent,
            project=self._charge.project,
            task=self._charge.task,
            lease_seconds=LEASE_SECONDS,
        )
        attempt.reservation = reserved.reservation_id

    async def _renew(self, attempt: Attempt) -> None:
        while attempt.reservation and not attempt.lapse:
            await asyncio.sleep(LEASE_SECONDS / 3)
            try:
                await self._client.renew_reservation(
                    reservation_id=attempt.reservation, lease_seconds=LEASE_SECONDS
                )
            except FerrumError:  # as after the machine has slept
                try:
                    await self._reserve(attempt)
                except FerrumError as error:
                    attempt.lapse = error

    async def _record(self, attempt: Attempt, failed: bool, renewing: asyncio.Task[None]) -> None:
        renewing.cancel()
        usage, request_id = attempt.usage, f"attempt-{secrets.token_hex(12)}"
        for pause in (*_RECORD_PAUSES, None):
            try:
                recorded = await self._client.record_usage(
                    request_id=request_id,
                    reservation_id=attempt.reservation,
                    provider=attempt.provider,
                    model=(attempt.provider != "local" and usage.model) or attempt.model,
                    input_tokens=usage.input_tokens,
                    cache_read_tokens=usage.cache_read_tokens,
                    cache_write_tokens=usage.cache_write_tokens,
                    output_tokens=usage.output_tokens,
                    estimated=usage.estimated,
                    failed=failed,
                    agent=self._charge.agent,
                    project=self._charge.project,
                    task=self._charge.task,
                    purpose=self._purpose,
                )
                break
            except FerrumError as error:
                if pause is None or not isinstance(error, UnavailableError):
                    log.error("%s of %s went unrecorded: %s", usage, attempt.model, error)
                    message = f"the call couldn't be metered: {error}"
                    raise UnavailableError(message, reason=error.reason) from error
                await asyncio.sleep(pause)
        known = self.cost is not None and recorded.HasField("cost")
        self.cost = (self.cost or 0) + Decimal(recorded.cost) if known else None


class Meters:
    def __init__(self, clients: Callable[[CallContext], Ferrum]) -> None:
        self._clients = clients
        self.pending: set[asyncio.Task[None]] = set()
        """The records that are still being written."""

    def of(self, context: CallContext, charge: pb.Charge, purpose: str) -> Meter:
        # What was spent is recorded even when the call's deadline has passed.
        client = self._clients(replace(context, deadline=None)).metering
        return Meter(client, charge, purpose, self.pending)

    async def flush(self) -> None:
        await asyncio.gather(*self.pending, return_exceptions=True)
