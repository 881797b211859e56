"""Callers that each reserve and spend $0.001 until they are refused. Prints how often they did."""

import asyncio
import os
import sys

from ferrum.client import CallContext, Ferrum, LimitExceededError
from ferrum.core.settings import Settings
from ferrum.host.dispatch import Dispatcher
from ferrum.services.metering.service import MeteringService

CALL = {"provider": "p", "model": "m", "input_tokens": 1000}


async def spend(metering):
    for admitted in range(100):
        try:
            held = await metering.reserve(**CALL)
        except LimitExceededError:
            return admitted
        await metering.record_usage(**CALL, reservation_id=held.reservation_id)
    raise AssertionError("never refused")


async def main(callers):
    dispatcher = Dispatcher(lambda _: MeteringService(Settings.load(os.environ), dispatcher))
    metering = Ferrum(dispatcher, CallContext()).metering
    await metering.list_budgets()
    print("ready", flush=True)
    input()
    print(sum(await asyncio.gather(*(spend(metering) for _ in range(callers)))))
    await dispatcher.aclose()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
    assert "genai_prices" not in sys.modules, "published prices were loaded without need"
