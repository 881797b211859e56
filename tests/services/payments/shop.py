"""A person, an agent, a merchant and a verifier, and the tokens that they make."""

import json
from dataclasses import replace

import pytest

from ferrum import payments as ap2
from ferrum.services.payments.ap2.encoding import b64

NOW = 1_800_000_000
CLOCK = ap2.Clock(NOW)
PERSON, AGENT, HELPER, SELLER, BANK, STRANGER = map(
    ap2.PrivateKey, ["person", "agent", "helper", "seller", "bank", "stranger"]
)
TRUST = ap2.Trust(
    issuers=[PERSON.public],
    merchants=[SELLER.public],
    verifiers=[BANK.public],
    owners={"seller": "shop", "bank": "bank"},
)
SHOP, RIVAL = ap2.Merchant(id="shop", name="The Shop"), ap2.Merchant(id="rival", name="A Rival")
CARD, SPARE_CARD = (ap2.Instrument(id=id, type="card") for id in ("card-1", "card-2"))
PEN, PENCIL = ap2.Item(id="pen", title="Pen"), ap2.Item(id="pencil", title="Pencil")
CHALLENGE = ap2.Challenge("bank", "n-1")
ONE_PEN = ap2.LineItems(items=[ap2.Requirement(id="1", acceptable_items=[PEN, PENCIL], quantity=1)])


def offer(price=1000, currency="USD", merchant=SHOP, item="pen", count=1, key=SELLER):
    cart = [(ap2.Product(id=item, title=item, price=price), count)]
    return ap2.Checkout.of("order", merchant, currency, cart).sign(key)


def held_by(key):
    return {"jwk": key.public.jwk}


def open_pair(*limits, **presets):
    buying = [ONE_PEN, ap2.AllowedMerchants(allowed=[RIVAL, SHOP])]
    return ap2.sign_open_pair(
        ap2.OpenCheckout(constraints=buying, cnf=held_by(AGENT)),
        ap2.OpenPayment(constraints=list(limits), cnf=held_by(AGENT), **presets),
        PERSON,
    )


def purchase(pair, checkout_jwt=None, nonce="n-1", holder=AGENT, clock=CLOCK, whole=True, **more):
    """The payment as it is presented, with its checkout chain for a companion."""
    checkout_jwt, signing = checkout_jwt or offer(), (holder, ap2.Challenge("bank", nonce), clock)
    payment = ap2.ClosedPayment.of(checkout_jwt, CARD).model_copy(update=more)
    return ap2.Presentation(
        family="payment",
        token=ap2.close_payment(pair[1], payment, *signing),
        companion=ap2.close_checkout(pair[0], checkout_jwt, *signing, whole=whole),
        checkout_jwt=checkout_jwt,
        audience="bank",
        nonce=nonce,
    )


def as_checkout(paid):
    return replace(paid, family="checkout", token=paid.companion, companion=paid.token)


def hop(previous, mandate, key=AGENT, typ="kb+sd-jwt", **changes):
    """A chain that is extended with no regard for the rules. None leaves a claim out."""
    claims = {
        "delegate_payload": [ap2.Disclosable(mandate)],
        "iat": NOW,
        "aud": "bank",
        "nonce": "n-1",
        "sd_hash": ap2.digest(previous.rpartition("~~")[2]),
    } | changes
    claims = {name: value for name, value in claims.items() if value is not None}
    return f"{previous}~{ap2.SdJwt.issue(claims, key, typ)}"


def root(*mandates, **claims):
    payload = {"delegate_payload": list(mandates), **claims}
    return str(ap2.SdJwt.issue(payload, PERSON))


def encoded(value):
    return b64(value if isinstance(value, bytes) else json.dumps(value).encode())


def reason(check, *arguments, **keywords):
    with pytest.raises(ap2.RefusedError) as caught:
        check(*arguments, **keywords)
    return caught.value.reason


def refusal(presented, clock=CLOCK, usage=ap2.Usage(), trust=TRUST):  # noqa: B008
    return reason(ap2.verify, presented, trust, clock, usage)
