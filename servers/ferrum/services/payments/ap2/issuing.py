"""Signing mandates: a person's, and those of the holders after."""

from collections.abc import Iterable

from ferrum.client import InvalidArgumentError
from ferrum.services.payments.ap2.chain import (
    LEAF,
    MANDATE,
    MIDDLE,
    Chain,
    Segment,
    read_unverified,
)
from ferrum.services.payments.ap2.checkout import Checkout
from ferrum.services.payments.ap2.clock import Clock
from ferrum.services.payments.ap2.constraints import Payment, Reference
from ferrum.services.payments.ap2.encoding import digest
from ferrum.services.payments.ap2.es256 import PrivateKey
from ferrum.services.payments.ap2.judging import judge_checkout, judge_payment, payment_of, unused
from ferrum.services.payments.ap2.mandates import (
    ClosedCheckout,
    ClosedPayment,
    Mandate,
    OpenCheckout,
    OpenMandate,
    OpenPayment,
)
from ferrum.services.payments.ap2.refusal import RefusedError
from ferrum.services.payments.ap2.sdjwt import Challenge, Disclosable, Path, SdJwt, holder_of


def sign_root(mandate: Mandate, person: PrivateKey) -> str:
    """Only for code that has shown the terms to the key's owner, and had a yes."""
    _check_complete(mandate)
    claims = {"delegate_payload": [Disclosable(mandate.concealed())]}
    return _whole(SdJwt.issue(claims, person))


def sign_open_pair(
    checkout: OpenCheckout, payment: OpenPayment, person: PrivateKey
) -> tuple[str, str]:
    """Both open mandates. The second is given its reference to the first."""
    signed = sign_root(checkout, person)
    return signed, sign_root(referring_to(signed, payment), person)


def referring_to(open_checkout: str, payment: OpenPayment) -> OpenPayment:
    reference = Reference(conditional_transaction_id=digest(open_checkout))
    return payment.model_copy(update={"constraints": [*payment.constraints, reference]})


def delegate(
    token: str, mandate: OpenMandate, holder: PrivateKey, challenge: Challenge, clock: Clock
) -> str:
    """Pass an open chain on to the key in `mandate.cnf`. Every earlier limit goes on holding.

    The new holder may withhold more of the earlier segments.
    """
    chain = _held(token, type(mandate), holder, clock)
    if isinstance(mandate, OpenPayment) and not mandate.limit(Reference):
        inherited = [one for one in chain.open[0][1].constraints if isinstance(one, Reference)]
        mandate = mandate.model_copy(update={"constraints": [*mandate.constraints, *inherited]})
    _check_complete(mandate)
    return _extended(
        [segment.token for segment in chain.segments], mandate, holder, challenge, clock
    )


def close_checkout(
    token: str,
    checkout_jwt: str,
    holder: PrivateKey,
    challenge: Challenge,
    clock: Clock,
    *,
    whole: bool = False,
) -> str:
    """Raises RefusedError if the checkout is outside the limits.

    It withholds the merchants and items that aren't bought. That changes the hash to which a
    payment mandate refers, so a verifier who is to work that out from this chain needs it `whole`.
    """
    chain = _held(token, OpenCheckout, holder, clock)
    closed = ClosedCheckout.of(checkout_jwt)
    shown = _least(chain, None if whole else Checkout.in_jwt(checkout_jwt))
    token = _extended(shown, closed, holder, challenge, clock)
    judge_checkout(read_unverified(token), clock.now, {})
    return token


def close_payment(
    token: str, payment: ClosedPayment, holder: PrivateKey, challenge: Challenge, clock: Clock
) -> str:
    """It withholds the other payees and instruments.

    Raises RefusedError if even a first payment like this one is outside the limits.
    """
    chain = _held(token, OpenPayment, holder, clock)
    shown = _least(chain, payment_of(payment, clock.now))
    closed = read_unverified(_extended(shown, payment, holder, challenge, clock))
    limits = (limit for _, mandate in chain.open for limit in mandate.constraints)
    named = [one.conditional_transaction_id for one in limits if isinstance(one, Reference)]
    judge_payment(
        closed,
        clock.now,
        unused(closed),
        transaction_id=payment.transaction_id,
        open_checkout_hashes=named,
    )
    return str(closed)


def _check_complete(mandate: Mandate) -> None:
    if isinstance(mandate, OpenMandate):
        holder_of({"cnf": mandate.cnf})
        if not mandate.limit(mandate.required):
            lacking = mandate.required.__name__
            raise InvalidArgumentError(f"an open {mandate.family} mandate needs a {lacking}")


def _held(token: str, kind: type[OpenMandate], holder: PrivateKey, clock: Clock) -> Chain:
    chain = read_unverified(token)
    if not all(isinstance(segment.mandate, kind) for segment in chain.segments):
        raise RefusedError("vct", f"this isn't a chain of open {kind.family} mandates")
    if holder_of(chain.last.claims()).thumbprint != holder.public.thumbprint:
        raise RefusedError("signature", "the mandate is for another key's holder")
    for segment in chain.segments:
        clock.check(segment.mandate.claims())
    return chain


def _least(chain: Chain, deal: Checkout | Payment | None) -> list[SdJwt]:
    """A segment stays as it is if the next one's signature covers its disclosures."""
    fixed = ["sd_hash" in later.disclosed.claims for later in chain.segments[1:]]
    return [
        segment.token if stays or not deal else segment.token.withholding(_needless(segment, deal))
        for segment, stays in zip(chain.segments, [*fixed, False], strict=True)
    ]


def _needless(segment: Segment, deal: Checkout | Payment) -> Iterable[Path]:
    assert isinstance(segment.mandate, OpenMandate)
    for at, limit in enumerate(segment.mandate.constraints):
        yield from ((*MANDATE, "constraints", at, *path) for path in limit.needless(deal))


def _extended(
    earlier: list[SdJwt], mandate: Mandate, holder: PrivateKey, challenge: Challenge, clock: Clock
) -> str:
    if not (challenge.audience and challenge.nonce):
        raise InvalidArgumentError("a hop needs its receiver's audience and nonce")
    if isinstance(mandate, OpenMandate):
        typ, binding = MIDDLE, {"issuer_jwt_hash": digest(earlier[-1].jwt.text)}
    else:
        typ, binding = LEAF, {"sd_hash": digest(str(earlier[-1]))}
    claims = {
        "delegate_payload": [Disclosable(mandate.concealed())],
        "iat": int(clock.now),
        "aud": challenge.audience,
        "nonce": challenge.nonce,
        **binding,
    }
    return _whole(*earlier, SdJwt.issue(claims, holder, typ))


def _whole(*segments: SdJwt) -> str:
    """Read back, so that nothing is issued which is past a verifier's limits."""
    return str(read_unverified("~".join(map(str, segments))))
