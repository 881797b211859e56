"""Whose signatures a verifier believes, and for what."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ferrum.services.payments.ap2.checkout import Checkout
from ferrum.services.payments.ap2.clock import Clock, in_words, instant
from ferrum.services.payments.ap2.es256 import Jwt, PublicKey
from ferrum.services.payments.ap2.refusal import INVALID_MANDATE, UNRESOLVED, RefusedError, quoted


@dataclass(frozen=True, kw_only=True)
class Trust:
    issuers: Sequence[PublicKey] = ()
    """For root mandates."""
    merchants: Sequence[PublicKey] = ()
    """For checkouts."""
    verifiers: Sequence[PublicKey] = ()
    """For receipts."""
    owners: Mapping[str, str] = field(default_factory=dict)
    """By `kid`, the only merchant id or audience that a key speaks for."""

    def speaks_for(self, key: PublicKey, party: str) -> bool:
        return self.owners.get(key.kid, party) == party

    def merchants_claims(self, token: str, clock: Clock) -> tuple[dict[str, Any], PublicKey]:
        """Of a JWT that a trusted merchant signed, and that holds at this time."""
        keys = self.merchants
        try:
            jwt = Jwt.parse(token)
            unnamed = len(keys) == 1 and not (keys[0].kid and "kid" in jwt.header)
            signer = keys[0] if unnamed else jwt.signer_among(keys)
            claims = jwt.verified_claims(signer)
            clock.check(claims)
        except RefusedError as error:
            code = UNRESOLVED if error.reason == "untrusted_issuer" else INVALID_MANDATE
            raise RefusedError(error.reason, f"the merchant's JWT: {error}", code) from error
        return claims, signer

    def screen_checkout(self, checkout_jwt: str, clock: Clock) -> None:
        """For a buyer, who needn't know every merchant's key. If it does, that must have signed."""
        jwt, checkout = Jwt.parse(checkout_jwt), Checkout.in_jwt(checkout_jwt)
        known = {self.owners.get(key.kid) for key in self.merchants}
        if checkout.merchant and checkout.merchant.id in known:
            self.check_checkout(checkout_jwt, clock)
        jwt.check_header()
        clock.check(jwt.unverified_claims())
        _check_expiry(checkout, clock)

    def check_checkout(self, checkout_jwt: str, clock: Clock) -> None:
        claims, signer = self.merchants_claims(checkout_jwt, clock)
        merchant = claims.get("merchant")
        if isinstance(merchant, dict) and not self.speaks_for(signer, merchant.get("id", "")):
            problem = f"the key {quoted(signer.kid)} is another merchant's than the checkout names"
            raise RefusedError("untrusted_issuer", problem, INVALID_MANDATE)
        if "expires_at" in claims:
            _check_expiry(Checkout.in_jwt(checkout_jwt), clock)


def _check_expiry(checkout: Checkout, clock: Clock) -> None:
    if checkout.expires_at and (end := instant(checkout.expires_at)) < clock.now - clock.skew:
        problem = f"the merchant's checkout expired at {in_words(end)}"
        raise RefusedError("expired", problem, INVALID_MANDATE)
