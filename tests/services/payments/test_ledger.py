"""The ledger as a library."""

from dataclasses import replace

import pytest

from ferrum import payments as ap2
from ferrum.services.payments.ap2.encoding import b64, from_b64
from tests.services.payments import shop
from tests.services.payments.shop import (
    AGENT,
    HELPER,
    TRUST,
    as_checkout,
    offer,
    open_pair,
    purchase,
    reason,
)

ANY_TIME = ap2.Recurrence(frequency="ON_DEMAND")
ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551


@pytest.fixture
def time():
    return [shop.NOW]


@pytest.fixture
def ledger(tmp_path, time):
    with ap2.Ledger(tmp_path / "ledger.sqlite3", now=lambda: time[0]) as ledger:
        yield ledger


def test_a_mandate_without_recurrence_is_for_one_use_and_a_refusal_isnt_that(ledger):
    pair = open_pair()
    assert reason(ledger.accept, purchase(pair, payee=shop.RIVAL), TRUST) == "checkout_mismatch"
    ledger.accept(purchase(pair), TRUST)
    assert reason(ledger.accept, purchase(pair, nonce="n-2"), TRUST) == "already_used"
    assert reason(ledger.accept, purchase(open_pair()), TRUST) == "nonce"


def test_a_signature_that_is_spelled_anew_is_the_same_mandate(ledger):
    jwt = offer()
    token = ap2.sign_root(ap2.ClosedPayment.of(jwt, shop.CARD), shop.PERSON)
    signature = token.partition("~")[0].rpartition(".")[2]
    r, s = from_b64(signature)[:32], int.from_bytes(from_b64(signature)[32:])
    twin = token.replace(signature, b64(r + (ORDER - s).to_bytes(32)))
    presented = ap2.Presentation(family="payment", token=twin, checkout_jwt=jwt)
    ledger.accept(presented, TRUST)
    assert reason(ledger.accept, replace(presented, token=token), TRUST) == "already_used"


def test_one_budget_covers_every_disclosure_and_every_delegate(ledger):
    payees = ap2.AllowedPayees(allowed=[shop.SHOP, shop.RIVAL])
    pair = open_pair(ap2.Budget(currency="USD", max=25), ANY_TIME, payees)
    trust = replace(TRUST, owners={})
    root = ledger.accept(purchase(pair, offer(merchant=shop.RIVAL)), trust).chain.segments[0].id

    def by_a_new_helper(nonce, price):
        mandate = ap2.OpenPayment(constraints=[], cnf=shop.held_by(HELPER))
        passed = ap2.delegate(pair[1], mandate, AGENT, shop.CHALLENGE, shop.CLOCK)
        paid = purchase(pair, offer(price), nonce)
        closed = ap2.ClosedPayment.of(paid.checkout_jwt, shop.CARD)
        signing = (HELPER, ap2.Challenge("bank", nonce), shop.CLOCK)
        return replace(paid, token=ap2.close_payment(passed, closed, *signing))

    ledger.accept(by_a_new_helper("n-2", 1000), trust)
    assert reason(ledger.accept, by_a_new_helper("n-3", 501), trust) == "budget"
    ledger.accept(by_a_new_helper("n-3", 500), trust)
    assert ledger.usage(root) == ap2.Usage(2500, 3, shop.NOW)


def test_a_checkout_recurs_as_its_payment_does(ledger, time):
    pair = open_pair(ap2.Recurrence(frequency="DAILY", max_occurrences=2))
    first, second, third = (as_checkout(purchase(pair, nonce=nonce)) for nonce in "abc")
    ledger.accept(first, TRUST)
    assert reason(ledger.accept, second, TRUST) == "agent_recurrence"
    time[0] += 86400
    assert reason(ledger.accept, replace(second, companion=""), TRUST) == "already_used"
    ledger.accept(second, TRUST)
    time[0] += 86400
    assert reason(ledger.accept, third, TRUST) == "agent_recurrence"


def test_a_merchant_holds_recurring_checkouts_to_the_payments_budget(ledger):
    pair = open_pair(ANY_TIME, ap2.Budget(currency="USD", max=19.99))
    ledger.accept(as_checkout(purchase(pair)), TRUST)
    assert reason(ledger.accept, as_checkout(purchase(pair, nonce="n-2")), TRUST) == "budget"


def test_one_order_is_paid_once(ledger):
    pair, order = open_pair(ANY_TIME), offer()
    ledger.accept(purchase(pair, order), TRUST)
    assert reason(ledger.accept, purchase(pair, order, "n-2"), TRUST) == "already_used"


@pytest.mark.parametrize("what", ["payment", "checkout", "key"])
def test_revoking(ledger, what):
    pair = open_pair(ANY_TIME)
    ledger.accept(purchase(pair), TRUST)
    checkout, payment = (ap2.read_unverified(token).segments[0].id for token in pair)
    ledger.revoke({"payment": payment, "checkout": checkout, "key": AGENT.public.thumbprint}[what])
    assert reason(ledger.accept, purchase(pair, nonce="n-2"), TRUST) == "revoked"
