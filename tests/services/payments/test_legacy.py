"""The mandates of v0.1."""

import hashlib
import json
from copy import deepcopy

import pytest

from ferrum import payments as ap2
from ferrum.services.payments.ap2.explaining import explain
from tests.services.payments import shop
from tests.services.payments.shop import AGENT, CLOCK, HELPER, PERSON, SELLER, TRUST, reason


def entry(label, value):
    return {"label": label, "amount": {"currency": "USD", "value": value}, "pending": None}


def hashed(value):
    return hashlib.sha256(ap2.canonical_json(value)).hexdigest()


INTENT = {
    "natural_language_description": "a blue pen",
    "intent_expiry": "2030-01-01T00:00:00+00:00",
    "user_cart_confirmation_required": False,
    "merchants": ["shop"],
    "skus": ["pen"],
}
DETAILS = {
    "id": "order",
    "display_items": [entry("pen", 20.0), entry("coupon", -0.01)],
    "total": entry("Total", 19.99),
}
CONTENTS = {
    "id": "cart",
    "payment_request": {"details": DETAILS},
    "cart_expiry": "2030-01-01T00:00:00Z",
    "merchant_name": "shop",
}
CART = {
    "contents": CONTENTS,
    "merchant_authorization": SELLER.sign({"cart_hash": hashed(CONTENTS)}),
}
PAYING = {
    "payment_mandate_id": "p-1",
    "payment_details_id": "order",
    "payment_details_total": entry("Total", 19.99),
    "payment_response": {"request_id": "order", "method_name": "CARD"},
    "merchant_agent": "shop",
}


def payment(contents=PAYING, signed_for=PAYING, holder=HELPER):
    credential = str(ap2.SdJwt.issue({"cnf": shop.held_by(HELPER)}, PERSON))
    proof = {
        "iat": shop.NOW,
        "sd_hash": ap2.digest(credential),
        "transaction_data": [hashed(CART), hashed(signed_for)],
    }
    return {
        "payment_mandate_contents": contents,
        "user_authorization": credential + holder.sign(proof, "kb+jwt"),
    }


def test_the_three_become_a_purchase_of_v0_2():
    intent, cart = ap2.IntentMandate.read(INTENT), ap2.CartMandate.read(CART)
    paying = ap2.PaymentMandate.read(payment())
    paying.verify(cart, TRUST, CLOCK)
    pair = ap2.sign_open_pair(
        *intent.as_open_mandates(AGENT.public, ap2.Amount.of("25", "USD")), PERSON
    )
    checkout_jwt = cart.as_checkout().sign(SELLER)
    closed = paying.as_closed_payment(cart, checkout_jwt)
    paid = shop.purchase(pair, checkout_jwt, payment_instrument=closed.payment_instrument)
    assert ap2.verify(paid, TRUST, CLOCK).last == closed
    assert closed.payment_amount.amount == 1999


@pytest.mark.parametrize(
    "changes",
    [{"user_cart_confirmation_required": True}, {"requires_refundability": True}, {"skus": None}],
)
def test_an_intent_is_never_widened(changes):
    intent = ap2.IntentMandate.read(INTENT | changes)
    assert reason(intent.as_open_mandates, AGENT.public, ap2.Amount.of("1", "USD")) == "intent"


def test_a_cart_must_be_the_one_that_its_merchant_signed():
    altered = deepcopy(CART)
    altered["contents"]["payment_request"]["details"]["total"]["amount"]["value"] = 1.99
    forged = ap2.PrivateKey("seller").sign({"cart_hash": hashed(CONTENTS)})
    for cart, clock, why in [
        (altered, CLOCK, "cart_hash"),
        (CART | {"merchant_authorization": None}, CLOCK, "signature"),
        (CART | {"merchant_authorization": forged}, CLOCK, "signature"),
        (CART, ap2.Clock(4e9), "expired"),
    ]:
        assert reason(ap2.CartMandate.read(cart).verify, TRUST, clock) == why


def test_a_payment_must_be_for_the_cart_and_signed_by_the_person():
    less = PAYING | {"payment_details_total": entry("Total", 1)}
    for claims, why in [
        (payment(less, less), "checkout_mismatch"),
        (payment(signed_for=less), "binding"),
        (payment(holder=AGENT), "signature"),
        ({"payment_mandate_contents": PAYING}, "signature"),
    ]:
        assert (
            reason(ap2.PaymentMandate.read(claims).verify, ap2.CartMandate.read(CART), TRUST, CLOCK)
            == why
        )


def test_they_are_explained_together_or_alone():
    names = [f"ap2.mandates.{name}Mandate" for name in ("Intent", "Cart", "Payment")]
    parts = explain(
        json.dumps(dict(zip(names, (INTENT, CART, payment()), strict=True))), TRUST, CLOCK
    )
    assert [(part.kind, part.problems) for part in parts] == [
        ("v0.1 intent", []),
        ("v0.1 cart", []),
        ("v0.1 payment", []),
    ]
    (part,) = explain(json.dumps(CART), ap2.Trust(), CLOCK)
    assert "Its cart_hash fits its contents." in part.lines
    assert "isn't trusted" in part.problems[0]
