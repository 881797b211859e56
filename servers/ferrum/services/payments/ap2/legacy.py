"""The Intent, Cart and Payment mandates of v0.1, read as those of v0.2.

The results are unsigned: no signature carries over from one form to the other.
"""

import base64
import hashlib
from typing import Any, Self

from ferrum.client import InvalidArgumentError
from ferrum.services.payments.ap2 import constraints as limits
from ferrum.services.payments.ap2.checkout import Checkout, Line, Product, Total
from ferrum.services.payments.ap2.clock import Clock, instant
from ferrum.services.payments.ap2.encoding import b64, canonical_json
from ferrum.services.payments.ap2.es256 import Jwt, PublicKey
from ferrum.services.payments.ap2.mandates import ClosedPayment, OpenCheckout, OpenPayment
from ferrum.services.payments.ap2.model import Instrument, IsoTime, Item, Merchant, Model
from ferrum.services.payments.ap2.money import Amount
from ferrum.services.payments.ap2.refusal import INVALID_MANDATE, UNRESOLVED, RefusedError, quoted
from ferrum.services.payments.ap2.sdjwt import verify_presentation
from ferrum.services.payments.ap2.trust import Trust

INTENT, CART, PAYMENT = (f"ap2.mandates.{name}Mandate" for name in ("Intent", "Cart", "Payment"))


class IntentMandate(Model):
    natural_language_description: str
    intent_expiry: IsoTime
    user_cart_confirmation_required: bool = True
    merchants: list[str] | None = None
    skus: list[str] | None = None
    requires_refundability: bool | None = None

    def obstacles(self) -> list[str]:
        """Why open mandates can't stand for it without allowing more than it does."""
        found = {
            "the person wants to confirm the cart": self.user_cart_confirmation_required,
            "v0.2 has no constraint for refundability": self.requires_refundability,
            "it lists no skus, and an open checkout must list its items": not self.skus,
        }
        return [obstacle for obstacle, holds in found.items() if holds]

    def as_open_mandates(self, holder: PublicKey, most: Amount) -> tuple[OpenCheckout, OpenPayment]:
        """For one of its skus. An intent has no price, so the caller gives the `most` to pay."""
        if obstacles := self.obstacles():
            raise RefusedError(
                "intent", f"the intent can't be delegated: {obstacles[0]}", UNRESOLVED
            )
        items = [Item(id=sku, title=sku) for sku in self.skus or ()]
        wanted = limits.Requirement(id="1", acceptable_items=items, quantity=1)
        buying: list[limits.Constraint] = [limits.LineItems(items=[wanted])]
        paying: list[limits.Constraint] = [
            limits.AmountRange(currency=most.currency, max=most.amount)
        ]
        if self.merchants is not None:
            merchants = [Merchant(id=name, name=name) for name in self.merchants]
            buying.append(limits.AllowedMerchants(allowed=merchants))
            paying.append(limits.AllowedPayees(allowed=merchants))
        cnf, exp = {"jwk": holder.jwk}, int(instant(self.intent_expiry))
        return (
            OpenCheckout(constraints=buying, cnf=cnf, exp=exp),
            OpenPayment(constraints=paying, cnf=cnf, exp=exp),
        )


class _Sum(Model):
    currency: str
    value: int | float | str

    @property
    def minor(self) -> Amount:
        """A discount is negative."""
        text = str(self.value)
        try:
            size = Amount.of(text.removeprefix("-"), self.currency)
        except InvalidArgumentError as error:
            raise RefusedError("schema", str(error)) from error
        return Amount(amount=-size.amount, currency=size.currency) if text[0] == "-" else size


class _Entry(Model):
    label: str
    amount: _Sum
    sku: str | None = None


class _Details(Model):
    id: str
    display_items: list[_Entry] | None = None
    total: _Entry


class _Request(Model):
    details: _Details


class _Contents(Model):
    id: str
    payment_request: _Request
    cart_expiry: IsoTime
    merchant_name: str


class _Signed(Model):
    """Hashes are of the JSON as it came, which a model's own dump wouldn't quite be."""

    _received: dict[str, Any]

    @classmethod
    def read(cls, claims: Any) -> Self:
        mandate = super().read(claims)
        mandate._received = claims
        return mandate

    def _hashes(self, member: str | None = None) -> tuple[str, ...]:
        """v0.1 leaves the encoding open, so each usual one counts."""
        try:
            canonical = canonical_json(self._received[member] if member else self._received)
        except InvalidArgumentError as error:
            raise RefusedError("schema", str(error)) from error
        hashed = hashlib.sha256(canonical).digest()
        return b64(hashed), hashed.hex(), base64.b64encode(hashed).decode()


class CartMandate(_Signed):
    contents: _Contents
    merchant_authorization: str | None = None

    def check_hash(self) -> None:
        """Without asking who signed."""
        if not self.merchant_authorization:
            raise RefusedError("signature", "the merchant hasn't signed the cart", UNRESOLVED)
        stated = Jwt.parse(self.merchant_authorization).unverified_claims().get("cart_hash")
        if stated not in self._hashes("contents"):
            raise RefusedError(
                "cart_hash", "the cart isn't the one that was signed", INVALID_MANDATE
            )

    def verify(self, trust: Trust, clock: Clock) -> None:
        """Its hash, its merchant's signature and its time. Raises RefusedError."""
        self.check_hash()
        _, signer = trust.merchants_claims(self.merchant_authorization or "", clock)
        if not trust.speaks_for(signer, name := self.contents.merchant_name):
            problem = f"the key {quoted(signer.kid)} isn't that of {quoted(name)}"
            raise RefusedError("untrusted_issuer", problem, INVALID_MANDATE)
        clock.check({"exp": instant(self.contents.cart_expiry)})

    def as_checkout(self) -> Checkout:
        """For the merchant to sign. Its name is its id, and an entry's label stands for a sku."""
        contents, details = self.contents, self.contents.payment_request.details
        total = details.total.amount.minor
        lines, discounts = [], []
        for number, entry in enumerate(details.display_items or [details.total], start=1):
            if (price := entry.amount.minor).currency != total.currency:
                raise RefusedError("schema", f"{quoted(entry.label)} is in another currency")
            if price.amount < 0:
                discounts.append(Total(type="discount", amount=price.amount))
                continue
            item = Product(id=entry.sku or entry.label, title=entry.label, price=price.amount)
            totals = [Total(type="total", amount=price.amount)]
            lines.append(Line(id=str(number), item=item, quantity=1, totals=totals))
        subtotal = {"type": "subtotal", "amount": sum(line.item.price for line in lines)}
        return Checkout.read(
            {
                "id": contents.id,
                "merchant": Merchant(id=contents.merchant_name, name=contents.merchant_name),
                "line_items": lines,
                "currency": total.currency,
                "totals": [subtotal, *discounts, Total(type="total", amount=total.amount)],
                "expires_at": contents.cart_expiry,
            }
        )


class _Response(Model):
    method_name: str


class _PaymentContents(Model):
    payment_mandate_id: str
    payment_details_id: str
    payment_details_total: _Entry
    payment_response: _Response
    merchant_agent: str


class PaymentMandate(_Signed):
    payment_mandate_contents: _PaymentContents
    user_authorization: str | None = None

    def check_cart(self, cart: CartMandate) -> None:
        own, details = self.payment_mandate_contents, cart.contents.payment_request.details
        paid, due = own.payment_details_total.amount.minor, details.total.amount.minor
        if (own.payment_details_id, paid) != (details.id, due):
            problem = "the payment is for another cart, or another total"
            raise RefusedError("checkout_mismatch", problem, INVALID_MANDATE)

    def verify(self, cart: CartMandate, trust: Trust, clock: Clock) -> None:
        """The cart, and that the holder of a trusted credential signed for both.

        The presentation's audience and nonce aren't looked at. Raises RefusedError.
        """
        cart.verify(trust, clock)
        self.check_cart(cart)
        token = self.user_authorization or ""
        if token.endswith("~") or "~" not in token:
            raise RefusedError("signature", "the person hasn't signed the payment", UNRESOLVED)
        issuer = Jwt.parse(token.partition("~")[0]).signer_among(trust.issuers)
        verify_presentation(token, issuer, clock)
        signed = Jwt.parse(token.rpartition("~")[2]).unverified_claims().get("transaction_data")
        wanted = (
            cart._hashes("contents") + cart._hashes(),
            self._hashes("payment_mandate_contents"),
        )
        if not (isinstance(signed, list) and all(any(h in signed for h in one) for one in wanted)):
            raise RefusedError("binding", "the person signed for another cart or payment")

    def as_closed_payment(self, cart: CartMandate, checkout_jwt: str) -> ClosedPayment:
        """`checkout_jwt` is the cart's checkout, signed. v0.1 names a method and no instrument."""
        self.check_cart(cart)
        own = self.payment_mandate_contents
        method = Instrument(id=own.payment_mandate_id, type=own.payment_response.method_name)
        closed = ClosedPayment.of(checkout_jwt, method)
        if closed.payment_amount != own.payment_details_total.amount.minor:
            raise RefusedError(
                "checkout_mismatch", "the checkout isn't this cart's", INVALID_MANDATE
            )
        return closed
