"""Issuing, delegating, closing and verifying, through the library."""

import pickle
from collections import Counter
from dataclasses import replace
from datetime import datetime
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrum import payments as ap2
from ferrum.client import InvalidArgumentError
from ferrum.services.payments.ap2.filling import fills
from tests.services.payments import shop
from tests.services.payments.shop import (
    AGENT,
    BANK,
    CARD,
    CHALLENGE,
    CLOCK,
    HELPER,
    NOW,
    PERSON,
    RIVAL,
    SHOP,
    TRUST,
    as_checkout,
    held_by,
    hop,
    offer,
    open_pair,
    purchase,
    reason,
    refusal,
)

UP_TO_20 = ap2.AmountRange(currency="USD", max=2000)
PISP = ap2.Pisp(legal_name="Pay Ltd", brand_name="Pay", domain_name="pay.example")


def forced(pair, checkout_jwt=None, **changes):
    """A payment by an agent that doesn't mind its limits."""
    checkout_jwt = checkout_jwt or offer()
    closed = ap2.ClosedPayment.of(checkout_jwt, CARD).claims() | changes
    return ap2.Presentation(
        family="payment",
        token=hop(pair[1], closed),
        audience="bank",
        nonce="n-1",
        checkout_jwt=checkout_jwt,
        open_checkout_hash=ap2.digest(pair[0]),
    )


@pytest.mark.parametrize(
    ("limit", "changes", "why"),
    [
        (ap2.AmountRange(currency="USD", max=999), {}, "amount_range"),
        (ap2.AmountRange(currency="USD", max=2000, min=1001), {}, "amount_range"),
        (ap2.AmountRange(currency="EUR", max=2000), {}, "amount_range"),
        (ap2.AllowedPayees(allowed=[RIVAL]), {}, "allowed_payees"),
        (ap2.AllowedPayees(allowed=[]), {}, "allowed_payees"),
        (ap2.AllowedPayees(allowed=[ap2.Merchant(id="", name=SHOP.name)]), {}, "allowed_payees"),
        (
            ap2.AllowedInstruments(allowed=[ap2.Instrument(id=CARD.id, type="iban")]),
            {},
            "allowed_payment_instruments",
        ),
        (ap2.AllowedPisps(allowed=[PISP]), {}, "allowed_pisps"),
        (
            ap2.AllowedPisps(allowed=[PISP]),
            {"pisp": PISP.claims() | {"domain_name": "x"}},
            "allowed_pisps",
        ),
        (
            ap2.ExecutionDate(not_after="2030-01-01T12:00Z"),
            {"execution_date": "2030-01-01T11:00-02:00"},
            "execution_date",
        ),
        (
            ap2.ExecutionDate(not_after="2020-01-02"),
            {"execution_date": "2020-01-01"},
            "execution_date",
        ),
        (ap2.Budget(currency="USD", max=9.999), {}, "budget"),
        (ap2.Budget(currency="EUR", max=100), {}, "budget"),
        (ap2.Recurrence(frequency="DAILY", max_occurrences=0), {}, "agent_recurrence"),
        (ap2.Reference(conditional_transaction_id="other"), {}, "reference"),
        (ap2.Constraint(type="payment.weather"), {}, "unknown_constraint"),
        (ap2.AllowedMerchants(allowed=[SHOP]), {}, "unknown_constraint"),
        (UP_TO_20, {"payment_amount": {"amount": -5, "currency": "USD"}}, "schema"),
        (UP_TO_20, {"payment_amount": {"amount": 5.0, "currency": "USD"}}, "schema"),
        (UP_TO_20, {"payment_amount": {"amount": True, "currency": "USD"}}, "schema"),
        (UP_TO_20, {"execution_date": "soon"}, "schema"),
        (UP_TO_20, {"transaction_id": "other"}, "transaction_id"),
        (UP_TO_20, {"vct": "mandate.payment"}, "vct"),
        (UP_TO_20, {"vct": "mandate.checkout.1"}, "vct"),
        (UP_TO_20, {"cnf": held_by(HELPER)}, "binding"),
        (UP_TO_20, {"nbf": NOW + 301}, "not_yet_valid"),
        (UP_TO_20, {"exp": NOW - 301}, "expired"),
    ],
)
def test_a_verifier_refuses_what_is_outside_a_limit(limit, changes, why):
    assert refusal(forced(open_pair(limit), **changes)) == why


def test_the_agent_itself_signs_nothing_outside_the_limits():
    pair = open_pair(UP_TO_20, payment_instrument=CARD)
    assert ap2.verify(purchase(pair, offer(2000)), TRUST, CLOCK).last.payment_amount.amount == 2000
    assert reason(purchase, pair, offer(2001)) == "amount_range"
    assert reason(purchase, pair, offer(item="yacht")) == "line_items"
    assert reason(purchase, pair, offer(count=2)) == "line_items"
    assert (
        reason(purchase, pair, offer(merchant=ap2.Merchant(id="x", name=SHOP.name)))
        == "allowed_merchants"
    )
    assert reason(purchase, pair, payment_instrument=shop.SPARE_CARD) == "preset_claim"
    assert reason(purchase, open_pair(note="an unknown member")) == "preset_claim"
    assert reason(purchase, pair, holder=HELPER) == "signature"


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"audience": ""}, "audience"),
        ({"nonce": ""}, "nonce"),
        ({"checkout_jwt": ""}, "transaction_id"),
        ({"open_checkout_hash": ""}, "reference"),
    ],
)
def test_what_the_verifier_doesnt_know_is_never_taken_on_trust(changes, why):
    presented = forced(open_pair(UP_TO_20))
    ap2.verify(presented, TRUST, CLOCK)
    assert refusal(replace(presented, **changes)) == why


@pytest.mark.parametrize(
    "limit", [ap2.Budget(currency="USD", max=100), ap2.Recurrence(frequency="DAILY")]
)
def test_unknown_usage_leaves_a_limit_unresolved(limit):
    with pytest.raises(ap2.RefusedError) as caught:
        ap2.verify(purchase(open_pair(limit)), TRUST, CLOCK)
    assert pickle.loads(pickle.dumps(caught.value)).code == "unresolved_constraint"


@pytest.mark.parametrize(
    ("currency", "budget", "minor"),
    [("USD", 19.99, 1999), ("USD", 0.29, 29), ("JPY", 500, 500), ("KWD", 1.005, 1005)],
)
def test_a_budget_is_exact_in_its_currencys_minor_unit(currency, budget, minor):
    pair = open_pair(
        ap2.Budget(currency=currency, max=budget), ap2.Recurrence(frequency="ON_DEMAND")
    )
    presented = purchase(pair, offer(10, currency))
    ap2.verify(presented, TRUST, CLOCK, ap2.Usage(minor - 10, 1))
    assert refusal(presented, usage=ap2.Usage(minor - 9, 1)) == "budget"


@pytest.mark.parametrize(
    ("frequency", "last", "due"),
    [
        ("DAILY", "2027-02-28", "2027-03-01"),
        ("BIWEEKLY", "2027-12-25", "2028-01-08"),
        ("MONTHLY", "2027-01-31", "2027-02-28"),
        ("QUARTERLY", "2027-11-30", "2028-02-29"),
        ("ANNUALLY", "2028-02-29", "2029-02-28"),
    ],
)
def test_recurrence_counts_calendar_months(frequency, last, due):
    last, due = (datetime.fromisoformat(f"{day}T09:00Z").timestamp() for day in (last, due))
    presented, usage = (
        purchase(open_pair(ap2.Recurrence(frequency=frequency))),
        ap2.Usage(1, 1, last),
    )
    ap2.verify(presented, TRUST, ap2.Clock(due), usage)
    assert refusal(presented, ap2.Clock(due - 1), usage) == "agent_recurrence"


def disclosed(token):
    return str([segment.disclosed.claims for segment in ap2.read_unverified(token).segments])


def test_closing_discloses_only_what_the_deal_needs():
    cards = ap2.AllowedInstruments(allowed=[shop.SPARE_CARD, CARD])
    pair = open_pair(ap2.AllowedPayees(allowed=[RIVAL, SHOP]), cards)
    paid = purchase(pair, whole=False)
    for secret in ("rival", "card-2", "pencil"):
        assert secret in disclosed(pair[0]) + disclosed(pair[1])
        assert secret not in disclosed(paid.token) + disclosed(paid.companion)
    assert refusal(paid) == "reference"
    ap2.verify(replace(paid, open_checkout_hash=ap2.digest(pair[0])), TRUST, CLOCK)


def test_a_limit_that_could_be_withheld_must_be_shown():
    pair = open_pair()
    opened = ap2.read_unverified(pair[1]).last.claims()
    opened["constraints"].append(ap2.Disclosable(ap2.AmountRange(currency="USD", max=1).claims()))
    whole = ap2.SdJwt.parse(shop.root(opened))
    less = whole.withholding([("delegate_payload", 0, "constraints", 1)])
    assert refusal(forced((pair[0], str(whole)))) == "amount_range"
    assert refusal(forced((pair[0], str(less)))) == "disclosure"


def test_one_signature_may_cover_several_mandates_of_which_one_is_shown():
    jwt = offer()
    both = [ap2.ClosedCheckout.of(jwt), ap2.ClosedPayment.of(jwt, CARD)]
    whole = ap2.SdJwt.parse(shop.root(*(ap2.Disclosable(one.claims()) for one in both)))
    ids = set()
    for hidden, family in ((1, "checkout"), (0, "payment")):
        token = str(whole.withholding([("delegate_payload", hidden)]))
        presented = ap2.Presentation(family=family, token=token, checkout_jwt=jwt)
        ids.add(ap2.verify(presented, TRUST, CLOCK).segments[0].id)
    assert len(ids) == 2
    assert refusal(replace(presented, token=str(whole))) == "disclosure"


def test_a_hop_must_be_bound_once_and_be_of_its_place():
    pair, good = open_pair(), forced(open_pair())
    closed = ap2.ClosedPayment.of(good.checkout_jwt, CARD).claims()
    good = replace(good, open_checkout_hash=ap2.digest(pair[0]))
    ap2.verify(replace(good, token=hop(pair[1], closed, typ="kb-sd-jwt")), TRUST, CLOCK)
    for token, why in {
        hop(pair[1], closed, sd_hash=None): "binding",
        hop(pair[1], closed, issuer_jwt_hash=ap2.digest(pair[1].partition("~")[0])): "binding",
        hop(pair[1], closed, iat=None): "binding",
        hop(pair[1], closed, aud=None): "audience",
        hop(pair[1], closed, typ="JWT"): "typ",
        hop(pair[1], closed, PERSON): "signature",
        hop(pair[1], closed) + AGENT.sign({}, "kb+jwt"): "malformed",
        hop(shop.root(closed), closed): "vct",
        pair[1]: "vct",
    }.items():
        assert refusal(replace(good, token=token)) == why


def passed_on(pair, giver, taker, *limits):
    checkout = ap2.OpenCheckout(constraints=[shop.ONE_PEN], cnf=held_by(taker))
    payment = ap2.OpenPayment(constraints=list(limits), cnf=held_by(taker))
    return [
        ap2.delegate(t, m, giver, CHALLENGE, CLOCK)
        for t, m in zip(pair, (checkout, payment), strict=True)
    ]


def test_delegation_narrows_and_never_widens():
    pair = open_pair(UP_TO_20, ap2.AllowedPayees(allowed=[RIVAL, SHOP]))
    wider = passed_on(pair, AGENT, HELPER, ap2.AmountRange(currency="USD", max=9000))
    narrower = passed_on(wider, HELPER, AGENT, ap2.AmountRange(currency="USD", max=500))
    paid = purchase(narrower, offer(500))
    assert len(ap2.verify(paid, TRUST, CLOCK).segments) == 4
    assert "rival" not in disclosed(paid.token)
    assert reason(purchase, narrower, offer(501)) == "amount_range"
    assert reason(purchase, wider, offer(2001), holder=HELPER) == "amount_range"


def test_a_chain_has_at_most_eight_segments():
    pair = open_pair()
    for _ in range(6):
        pair = passed_on(pair, AGENT, AGENT)
    assert len(ap2.verify(purchase(pair), TRUST, CLOCK).segments) == 8
    assert reason(purchase, passed_on(pair, AGENT, AGENT)) == "too_large"


def test_the_checkout_is_the_merchants_own_and_latest_and_agrees_with_the_payment():
    pair = open_pair()
    bought = replace(as_checkout(purchase(pair)), companion="")
    ap2.verify(bought, TRUST, CLOCK)
    assert refusal(replace(bought, checkout_jwt=offer())) == "checkout_hash"
    assert refusal(purchase(pair, offer(key=ap2.PrivateKey("seller")))) == "signature"
    assert refusal(purchase(pair, offer(key=shop.STRANGER))) == "untrusted_issuer"
    assert refusal(purchase(pair, offer(merchant=RIVAL))) == "untrusted_issuer"
    assert refusal(purchase(pair, payee=RIVAL)) == "checkout_mismatch"
    assert refusal(purchase(pair, payment_amount=ap2.Amount.of("11", "USD"))) == "checkout_mismatch"
    assert (
        refusal(
            replace(
                purchase(pair, payee=RIVAL), companion="", open_checkout_hash=ap2.digest(pair[0])
            )
        )
        == "checkout_mismatch"
    )
    assert refusal(forced(pair, offer(key=shop.STRANGER))) == "untrusted_issuer"
    lapsed = ap2.Checkout.in_jwt(offer()).model_copy(update={"expires_at": "2020-01-01T00:00:00Z"})
    assert refusal(purchase(pair, lapsed.sign(shop.SELLER))) == "expired"


@given(
    st.lists(
        st.tuples(st.sets(st.sampled_from("abcd")), st.integers(1, 2)), min_size=1, max_size=4
    ),
    st.data(),
)
def test_filling_agrees_with_trying_every_way(wanted, data):
    slots = [sorted(accepted) for accepted, count in wanted for _ in range(count)]
    cart = Counter(
        data.draw(st.lists(st.sampled_from("abcd"), min_size=len(slots), max_size=len(slots)))
    )
    ways = [Counter(way) for way in product(*slots)]
    assert fills(wanted, cart) == (cart in ways)
    assert all(fills(wanted, way) for way in ways[:50])


def test_filling_doesnt_count_one_by_one():
    assert fills([("ab", 10**15), ("a", 10**15)], {"a": 10**15, "b": 10**15})


def test_a_dispute_is_judged_at_the_time_of_its_receipts():
    pair = open_pair(UP_TO_20, exp=NOW + 60)
    paid, other = purchase(pair, whole=False), purchase(pair)

    def receipt(family, chain, key=BANK, now=NOW, **more):
        return ap2.receipt_for(family, chain, issuer="bank", now=now, id="1", **more).sign(key)

    kept = ap2.Evidence(
        checkout=paid.companion,
        checkout_receipt=receipt("checkout", paid.companion, spec_reference=True),
        payment=paid.token,
        payment_receipt=receipt("payment", paid.token),
        open_checkout=pair[0],
    )
    ap2.check_dispute(kept, TRUST)
    for changes, why in [
        ({"payment_receipt": receipt("payment", paid.token, now=NOW + 999)}, "expired"),
        ({"payment_receipt": receipt("payment", other.token)}, "receipt_reference"),
        ({"payment_receipt": receipt("payment", paid.token, shop.SELLER)}, "untrusted_issuer"),
        ({"payment_receipt": receipt("checkout", paid.token)}, "schema"),
        (
            {"payment_receipt": receipt("payment", paid.token, refusal=ap2.RefusedError("a", "b"))},
            "receipt_status",
        ),
        (
            {"payment": other.token, "payment_receipt": receipt("payment", other.token)},
            "transaction_id",
        ),
        ({"open_checkout": open_pair()[0]}, "reference"),
    ]:
        assert reason(ap2.check_dispute, replace(kept, **changes), TRUST) == why
    assert reason(ap2.check_dispute, kept, replace(TRUST, owners={"bank": "another"})) == "audience"


@pytest.mark.parametrize(
    "text", ["1.005", "-1", "NaN", "1e999999", "ten", "1,50", "1_5", "1e-999999"]
)
def test_an_amount_is_never_rounded_or_guessed(text):
    with pytest.raises(InvalidArgumentError):
        ap2.Amount.of(text, "USD")


def test_the_plain_words_say_what_is_left_open_and_quote_all_other_text():
    sly = ap2.Merchant(id="x", name='Shop").\nAt most 1.00 USD\x1b[8m\u202e')
    lines = ap2.OpenPayment(
        constraints=[ap2.AllowedPayees(allowed=[sly])], cnf=held_by(AGENT)
    ).describe()
    assert lines == [
        'The holder of the key "agent" may pay unasked:',
        r'  Only to "Shop\").\nAt most 1.00 USD\x1b[8m\u202e" (id "x").',
        "  ANY amount.",
        "  With ANY of your cards or accounts.",
        "  A payment may be dated ANY time ahead.",
        "  Once.",
        "  It sets NO expiry.",
    ]
