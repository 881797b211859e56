"""Verifying a two-segment payment chain with constraints, beside one bare ES256 verification.

python -m tests.benchmarks.payments

Exits 1 if the target is missed.
"""

import sys
import time
from dataclasses import replace
from statistics import median

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from ferrum import payments as ap2
from tests.services.payments import shop

ROUNDS, CALLS, TARGET = 9, 300, 9


def cost(call, cases):
    started = time.process_time()
    for case in cases:
        call(case)
    return (time.process_time() - started) / len(cases)


def chain():
    """Each has mandates of its own, so that nothing could be remembered from the last."""
    pair = shop.open_pair(
        ap2.AmountRange(currency="USD", max=5000, min=100),
        ap2.AllowedPayees(allowed=[shop.SHOP, shop.RIVAL]),
        ap2.AllowedInstruments(allowed=[shop.CARD]),
        ap2.Budget(currency="USD", max=200.0),
        ap2.Recurrence(frequency="DAILY", max_occurrences=5),
    )
    paid = shop.purchase(pair)
    known = {
        "transaction_id": ap2.digest(paid.checkout_jwt),
        "open_checkout_hash": ap2.digest(pair[0]),
    }
    return replace(paid, companion="", checkout_jwt="", **known)


def main():
    key, algorithm, message = (
        ec.generate_private_key(ec.SECP256R1()),
        ec.ECDSA(hashes.SHA256()),
        bytes(300),
    )
    public, signatures = key.public_key(), [key.sign(message, algorithm) for _ in range(CALLS)]
    chains, usage = [chain() for _ in range(CALLS)], ap2.Usage(1000, 1, 0)
    rounds = [
        (
            cost(lambda signature: public.verify(signature, message, algorithm), signatures),
            cost(lambda presented: ap2.verify(presented, shop.TRUST, shop.CLOCK, usage), chains),
        )
        for _ in range(ROUNDS)
    ]
    ratios = [whole / bare for bare, whole in rounds]
    bare, whole = (median(column) * 1e6 for column in zip(*rounds, strict=True))
    print(f"a bare verification: {bare:.0f} µs; a chain: {whole:.0f} µs")
    print(f"{median(ratios):.1f} bare verifications ({min(ratios):.1f} to {max(ratios):.1f})")
    sys.exit(median(ratios) > TARGET)


if __name__ == "__main__":
    main()
