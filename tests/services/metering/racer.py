"""Callers that each reserve and spend $0.001 until they are refused."""

import asyncio
import sys

from ferrum.client import LimitExceededError
from ferrum.services.metering.service import MeteringService
from tests.services import racing

CALL = {"provider": "p", "model": "m", "input_tokens": 1000}


async def spend(metering):
    for admitted in range(100):
        try:
            held = await metering.reserve(**CALL)
        except LimitExceededError:
            return admitted
        await metering.record_usage(**CALL, reservation_id=held.reservation_id)
    raise AssertionError("never refused")


async def warm_up(ferrum):
    await ferrum.metering.list_budgets()


async def racer(ferrum, callers):
    admitted = sum(await asyncio.gather(*(spend(ferrum.metering) for _ in range(callers))))
    assert "genai_prices" not in sys.modules, "published prices were loaded without need"
    return admitted


if __name__ == "__main__":
    racing.main(MeteringService, warm_up, racer)
