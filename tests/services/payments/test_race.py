"""Many processes, one budget."""

import time
from collections import Counter

import pytest

from ferrum import payments as ap2
from ferrum.api.payments.v1 import payments_pb2 as pb
from ferrum.api.payments.v1.terms_pb2 import FREQUENCY_ON_DEMAND
from tests.services.payments import shop
from tests.services.racing import race

PROCESSES, PAYMENTS = 4, 50


@pytest.mark.long
async def test_fifty_payments_in_four_processes_spend_a_budget_exactly(desk, environ):
    """As an agent that closes them, and as the verifier of an agent that doesn't count."""
    mandate = await desk.approved(frequency=FREQUENCY_ON_DEMAND, budget="170")
    pair = shop.open_pair(
        ap2.Budget(currency="USD", max=179.99), ap2.Recurrence(frequency="ON_DEMAND")
    )
    calls = []
    for nonce in map(str, range(PAYMENTS)):
        jwt, named = shop.offer(1000), {"audience": "ferrum", "nonce": nonce}
        signing = (shop.AGENT, ap2.Challenge(**named), ap2.Clock(time.time()))
        token = ap2.close_payment(pair[1], ap2.ClosedPayment.of(jwt, shop.CARD), *signing)
        known = {"checkout_jwt": jwt, "open_checkout_hash": ap2.digest(pair[0]), "nonce": nonce}
        calls.append(
            [
                ("verify_mandate", {"family": pb.FAMILY_PAYMENT, "token": token, **known}),
                (
                    "close_mandate",
                    {"id": mandate.id, "checkout_jwt": jwt, "merchant": named, "processor": named},
                ),
            ]
        )
    shares = [[call for both in calls[at::PROCESSES] for call in both] for at in range(PROCESSES)]
    results = race("tests.services.payments.racer", environ, shares)
    outcomes = Counter(tuple(outcome) for share in results for outcome in share)
    assert outcomes == {
        (name, reason): count
        for name in ("verify_mandate", "close_mandate")
        for reason, count in (("", 17), ("budget", 33))
    }
    assert (await desk.get(mandate)).spent == "170.00"
