"""The whole verification of a presented chain."""

from dataclasses import dataclass
from typing import Self

from ferrum.services.payments.ap2.chain import Chain, read_chain
from ferrum.services.payments.ap2.clock import Clock
from ferrum.services.payments.ap2.constraints import Recurrence, Usage
from ferrum.services.payments.ap2.encoding import digest
from ferrum.services.payments.ap2.judging import (
    Usages,
    judge_checkout,
    judge_payment,
    recurrence_of,
)
from ferrum.services.payments.ap2.mandates import ClosedCheckout, ClosedPayment, Family
from ferrum.services.payments.ap2.money import Amount
from ferrum.services.payments.ap2.refusal import INVALID_MANDATE, UNRESOLVED, RefusedError
from ferrum.services.payments.ap2.sdjwt import Challenge
from ferrum.services.payments.ap2.trust import Trust


@dataclass(frozen=True, kw_only=True)
class Presentation:
    """A chain, and what its verifier knows from elsewhere."""

    family: Family
    token: str
    audience: str = ""
    nonce: str = ""
    checkout_jwt: str = ""
    """The merchant's latest. A checkout needs it."""
    transaction_id: str = ""
    """A payment needs this hash of the checkout JWT, that JWT, or the `companion`."""
    open_checkout_hash: str = ""
    """A delegated payment needs this or the `companion`."""
    companion: str = ""
    """The purchase's other chain, which may be meant for another verifier."""


@dataclass(frozen=True)
class Examined:
    """A presentation of which every signature holds. What it allows depends on earlier uses."""

    presented: Presentation
    chain: Chain
    companion: Chain | None

    @classmethod
    def of(cls, presented: Presentation, trust: Trust, clock: Clock) -> Self:
        family, challenge = presented.family, Challenge(presented.audience, presented.nonce)
        chain = read_chain(presented.token, trust.issuers, clock, challenge, family=family)
        companion = None
        if presented.companion:
            other: Family = "payment" if family == "checkout" else "checkout"
            companion = read_chain(presented.companion, trust.issuers, clock, None, family=other)
        if family == "checkout":
            check_offer(chain, presented.checkout_jwt, trust, clock)
        elif companion and isinstance(offer := companion.last, ClosedCheckout):
            check_offer(companion, presented.checkout_jwt or offer.checkout_jwt, trust, clock)
        elif presented.checkout_jwt:
            trust.check_checkout(presented.checkout_jwt, clock)
        return cls(presented, chain, companion)

    @property
    def amount(self) -> Amount | None:
        lasts = (chain.last for chain in (self.chain, self.companion) if chain)
        return next((one.payment_amount for one in lasts if isinstance(one, ClosedPayment)), None)

    def judge(self, now: float, usages: Usages) -> None:
        chain, companion = self.chain, self.companion
        if chain.family == "payment":
            if companion:
                judge_checkout(companion, now, {})
            self._judge_payment(chain, companion, now, usages)
            return
        recurrence = None
        if companion:
            # A merchant's record of the checkouts is all that it knows of the payments.
            so_far = usages.get(chain.segments[0].id, Usage())
            self._judge_payment(companion, chain, now, _spread(so_far, companion))
            if companion.segments[0].signer is chain.segments[0].signer:
                recurrence = recurrence_of(companion)
        judge_checkout(chain, now, usages, recurrence)

    def _judge_payment(
        self, payment: Chain, checkout: Chain | None, now: float, usages: Usages
    ) -> None:
        known = self.presented
        judge_payment(
            payment,
            now,
            usages,
            transaction_id=known.transaction_id,
            checkout_jwt=known.checkout_jwt,
            open_checkout_hashes=[known.open_checkout_hash] if known.open_checkout_hash else [],
            checkout=checkout,
        )


def verify(
    presented: Presentation, trust: Trust, clock: Clock, usage: Usage | None = None
) -> Chain:
    """The chain, if it authorises its deal. Raises RefusedError.

    It records nothing, so it can't see a replay: a `Ledger` does. `usage` is the root mandate's,
    and counts against the limits of the later ones too.
    """
    examined = Examined.of(presented, trust, clock)
    examined.judge(clock.now, _spread(usage, examined.chain) if usage else {})
    return examined.chain


def _spread(usage: Usage, chain: Chain) -> Usages:
    """The root's uses say nothing of whether a later mandate for one use has had it."""
    recurring = [segment for segment, mandate in chain.open if mandate.limit(Recurrence)]
    spent = {segment.id: Usage(usage.total_amount) for segment, _ in chain.open}
    return spent | {segment.id: usage for segment in (chain.segments[0], *recurring)}


def check_offer(chain: Chain, latest: str, trust: Trust, clock: Clock) -> None:
    """That the checkout which the chain closes on is the merchant's own, and its latest."""
    closed = chain.last
    assert isinstance(closed, ClosedCheckout)
    if not latest:
        raise RefusedError("checkout_hash", "the verifier has no checkout JWT", UNRESOLVED)
    if not closed.checkout_hash == digest(closed.checkout_jwt) == digest(latest):
        problem = "the mandate is for another checkout than the merchant's latest"
        raise RefusedError("checkout_hash", problem, INVALID_MANDATE)
    trust.check_checkout(latest, clock)
