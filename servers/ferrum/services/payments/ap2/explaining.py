"""What any token says, in plain words. It is no verdict."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ferrum.services.payments.ap2 import legacy
from ferrum.services.payments.ap2.chain import Chain, check_binding, read_unverified, split
from ferrum.services.payments.ap2.checkout import Checkout
from ferrum.services.payments.ap2.clock import Clock, in_words
from ferrum.services.payments.ap2.encoding import digest, strict_json
from ferrum.services.payments.ap2.es256 import MAX_TOKEN_LENGTH, Jwt, PublicKey
from ferrum.services.payments.ap2.mandates import Family, OpenMandate
from ferrum.services.payments.ap2.receipts import RECEIPTS
from ferrum.services.payments.ap2.refusal import RefusedError, quoted
from ferrum.services.payments.ap2.sdjwt import SdJwt, holder_of
from ferrum.services.payments.ap2.trust import Trust


@dataclass
class Part:
    kind: str
    lines: list[str]
    claims: Any
    """As JSON, with the disclosures in their places."""
    id: str = ""
    """Of a mandate: what the ledger knows it by."""
    problems: list[str] = field(default_factory=list)


def explain(text: str, trust: Trust, clock: Clock) -> list[Part]:
    """Raises RefusedError if it is no chain, SD-JWT, JWT or v0.1 mandate."""
    if len(text) > MAX_TOKEN_LENGTH:
        raise RefusedError("too_large", f"a token may have {MAX_TOKEN_LENGTH:,} characters")
    if text.lstrip().startswith("{"):
        return list(_legacy(text, trust, clock))
    token = "".join(text.split())
    if "~" not in token:
        return [_jwt(Jwt.parse(token), trust, clock)]
    try:
        return list(_mandates(read_unverified(token), trust, clock))
    except RefusedError as error:
        proof = token.rpartition("~")[2]
        parts = [_sd_jwt(part, trust) for part in split(token.removesuffix(proof))]
        parts[0].lines.append(f"It can't be read as an AP2 mandate: {error}.")
        return [*parts, _jwt(Jwt.parse(proof), trust, clock)] if proof else parts


def _mandates(chain: Chain, trust: Trust, clock: Clock) -> Iterator[Part]:
    holder = None
    for previous, segment in zip((None, *chain.segments), chain.segments, strict=False):
        mandate, claims = segment.mandate, segment.disclosed.claims
        part = Part(mandate.vct, mandate.describe(), claims, segment.id)
        if segment.disclosed.gaps - {("delegate_payload",)}:
            part.lines.append("Other choices are withheld.")
        if "aud" in claims:
            meant = f"{quoted(claims['aud'])}, with the nonce {quoted(claims.get('nonce'))}"
            part.lines.append(f"Meant for {meant}.")
        _signature(part, segment.token.jwt, trust.issuers, holder)
        if previous:
            _tried(part, check_binding, claims, previous.token)
        _tried(part, clock.check, mandate.claims())
        holder = holder_of(mandate.claims()) if isinstance(mandate, OpenMandate) else None
        yield part


def _sd_jwt(token: SdJwt, trust: Trust) -> Part:
    part = Part("sd-jwt", [f"An SD-JWT with {len(token.disclosures)} disclosures."], None)
    try:
        part.claims = token.unverified().claims
    except RefusedError as error:
        part.claims = token.jwt.unverified_claims()
        part.problems.append(str(error))
    _signature(part, token.jwt, trust.issuers)
    return part


def _jwt(jwt: Jwt, trust: Trust, clock: Clock) -> Part:
    claims = jwt.unverified_claims()
    part = Part("jwt", ["A JWT that is neither a checkout nor a receipt."], claims)
    signers: Sequence[PublicKey] = [*trust.issuers, *trust.merchants, *trust.verifiers]
    with suppress(RefusedError):
        lines = [*Checkout.read(claims).describe(), f"Its hash is {digest(jwt.text)}."]
        part, signers = Part("checkout", lines, claims), trust.merchants
    with suppress(RefusedError):
        family: Family = "payment" if "payment_id" in claims else "checkout"
        receipt = RECEIPTS[family].read(claims)
        act = "accepted" if receipt.status == "Success" else "refused"
        lines = [f"{quoted(receipt.iss)} {act} a {family} mandate at {in_words(receipt.iat)}."]
        if receipt.error:
            lines.append(f"{quoted(receipt.error)}: {quoted(receipt.error_description)}")
        part, signers = Part(f"{family} receipt", lines, claims), trust.verifiers
    _signature(part, jwt, signers)
    _tried(part, clock.check, claims)
    return part


def _legacy(text: str, trust: Trust, clock: Clock) -> Iterator[Part]:
    try:
        document = strict_json(text)
    except ValueError as error:
        raise RefusedError("malformed", f"it isn't JSON: {error}") from error
    marks = {
        legacy.INTENT: "intent_expiry",
        legacy.CART: "contents",
        legacy.PAYMENT: "payment_mandate_contents",
    }
    found = {
        key: document if mark in document else document.get(key) for key, mark in marks.items()
    }
    if not any(found.values()):
        raise RefusedError("malformed", "it is JSON, but no Intent, Cart or Payment mandate")
    if claims := found[legacy.INTENT]:
        intent = legacy.IntentMandate.read(claims)
        lines = [f"A wish, which nobody signs: {quoted(intent.natural_language_description)}."]
        lines += [f"It can't be delegated: {obstacle}." for obstacle in intent.obstacles()]
        yield Part("v0.1 intent", lines, claims)
    cart = legacy.CartMandate.read(found[legacy.CART]) if found[legacy.CART] else None
    if cart:
        part = Part("v0.1 cart", list(cart.as_checkout().describe()), found[legacy.CART])
        if _tried(part, cart.check_hash):
            part.lines.append("Its cart_hash fits its contents.")
            _tried(part, cart.verify, trust, clock)
        yield part
    if claims := found[legacy.PAYMENT]:
        payment = legacy.PaymentMandate.read(claims)
        terms = payment.payment_mandate_contents
        paid = f"Pay {terms.payment_details_total.amount.minor} to {quoted(terms.merchant_agent)}."
        part = Part("v0.1 payment", [paid], claims)
        if cart:
            _tried(part, payment.verify, cart, trust, clock)
        else:
            part.problems.append("it can't be checked without its cart")
        yield part


def _signature(
    part: Part, jwt: Jwt, known: Sequence[PublicKey], holder: PublicKey | None = None
) -> None:
    try:
        signer = holder or jwt.signer_among(known)
    except RefusedError:
        part.problems.append(
            f"its key, {quoted(jwt.header.get('kid', ''))}, isn't trusted for this"
        )
    else:
        if _tried(part, jwt.verified_claims, signer):
            whose = "the holder's key" if holder else f"the trusted key {quoted(signer.kid)}"
            part.lines.append(f"Signed with {whose}.")


def _tried(part: Part, check: Callable[..., object], *arguments: object) -> bool:
    try:
        check(*arguments)
    except RefusedError as error:
        part.problems.append(str(error))
        return False
    return True
