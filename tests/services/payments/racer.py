"""Makes a share of the calls all at once, and says why each was refused, if it was."""

import asyncio

from ferrum.services.payments.service import PaymentsService
from tests.services import racing


async def warm_up(ferrum):
    await ferrum.payments.list_keys()


async def racer(ferrum, calls):
    async def call(name, fields):
        return name, (await getattr(ferrum.payments, name)(**fields)).reason

    return await asyncio.gather(*(call(name, fields) for name, fields in calls))


if __name__ == "__main__":
    racing.main(PaymentsService, warm_up, racer)
