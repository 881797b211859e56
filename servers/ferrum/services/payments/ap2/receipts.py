"""A verifier's signed answer to a chain, be it yes or no."""

from collections.abc import Iterable
from typing import ClassVar, Literal, Self

from pydantic import model_validator

from ferrum.services.payments.ap2.chain import Chain
from ferrum.services.payments.ap2.clock import Clock
from ferrum.services.payments.ap2.encoding import digest
from ferrum.services.payments.ap2.es256 import Jwt, PrivateKey, PublicKey
from ferrum.services.payments.ap2.mandates import Family
from ferrum.services.payments.ap2.model import Model
from ferrum.services.payments.ap2.refusal import RefusedError, quoted
from ferrum.services.payments.ap2.trust import Trust


class Receipt(Model):
    on_success: ClassVar[tuple[str, ...]]

    status: Literal["Success", "Error"]
    iss: str
    iat: int
    reference: str
    error: str | None = None
    error_description: str | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        needed = self.on_success if self.status == "Success" else ("error", "error_description")
        if lacking := [name for name in needed if getattr(self, name) is None]:
            raise ValueError(f"a receipt with this status needs {lacking[0]}")
        return self

    def sign(self, verifier: PrivateKey) -> str:
        return verifier.sign(self.claims())


class CheckoutReceipt(Receipt):
    on_success = ("order_id",)

    order_id: str | None = None


class PaymentReceipt(Receipt):
    on_success = ("psp_confirmation_id", "network_confirmation_id")

    payment_id: str
    psp_confirmation_id: str | None = None
    network_confirmation_id: str | None = None


RECEIPTS: dict[Family, type[Receipt]] = {"checkout": CheckoutReceipt, "payment": PaymentReceipt}


def reference_to(chain: str, *, spec: bool = False) -> str:
    """The hash of the last JWT, as Google's SDK has it, or of the last segment, as the spec does.

    Any text has one, since a chain that can't be read gets a receipt too.
    """
    last = chain.rpartition("~~")[2]
    return digest(last if spec else last.partition("~")[0])


def receipt_for(
    family: Family,
    chain: str,
    *,
    issuer: str,
    now: float,
    id: str,
    refusal: RefusedError | None = None,
    spec_reference: bool = False,
) -> Receipt:
    """`id` is that of the order or the payment, and stands for the confirmations too."""
    kind = RECEIPTS[family]
    claims = {"iss": issuer, "iat": int(now), "reference": reference_to(chain, spec=spec_reference)}
    if refusal:
        description = f"{refusal.reason}: {refusal}"
        claims |= {"status": "Error", "error": refusal.code, "error_description": description}
    else:
        claims |= {"status": "Success"} | dict.fromkeys(kind.on_success, id)
    return kind.read(claims | ({"payment_id": id} if family == "payment" else {}))


def verify_receipt(
    family: Family, token: str, chain: str, verifiers: Iterable[PublicKey], clock: Clock | None
) -> Receipt:
    """A trusted verifier's receipt for this chain, whatever its status. Raises RefusedError."""
    jwt = Jwt.parse(token)
    claims = jwt.verified_claims(jwt.signer_among(verifiers))
    if clock:
        clock.check(claims)
    receipt = RECEIPTS[family].read(claims)
    if receipt.reference not in (reference_to(chain), reference_to(chain, spec=True)):
        raise RefusedError("receipt_reference", "the receipt is for another mandate")
    return receipt


def check_answerer(token: str, chain: Chain, trust: Trust) -> None:
    """That a receipt is from the verifier for whom the chain was meant."""
    signer, challenge = Jwt.parse(token).signer_among(trust.verifiers), chain.challenge
    if challenge and not trust.speaks_for(signer, challenge.audience):
        problem = f"the key {quoted(signer.kid)} isn't that of {quoted(challenge.audience)}"
        raise RefusedError("audience", problem)
