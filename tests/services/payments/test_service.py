"""The payments server, on both databases."""

import json
import time
from dataclasses import replace
from unittest import mock

import pytest

from ferrum import payments as ap2
from ferrum.api.payments.v1 import keys_pb2 as keys
from ferrum.api.payments.v1 import payments_pb2 as pb
from ferrum.api.payments.v1 import terms_pb2 as terms
from ferrum.client import (
    InvalidArgumentError,
    LimitExceededError,
    NotFoundError,
    PermissionDeniedError,
    PreconditionError,
)
from tests.services.payments import shop
from tests.services.payments.conftest import PENS
from tests.services.payments.shop import offer

OFTEN = {"frequency": terms.FREQUENCY_ON_DEMAND, "budget": "25"}
on_sqlite_alone = pytest.mark.parametrize("stored_settings", ["sqlite"], indirect=True)
"""For rules that use no statement which another test doesn't run on both databases."""


async def test_a_delegated_purchase_from_proposal_to_dispute(desk):
    mandate = await desk.propose()
    with pytest.raises(PreconditionError, match=f"ferrum payments approve {mandate.id}"):
        await desk.close(mandate)
    assert (await desk.sign(mandate)).approval.decided_by == "local"
    closed = await desk.close(mandate, jwt := offer(1999))
    bought = await desk.agent.verify_mandate(
        family=pb.FAMILY_CHECKOUT, token=closed.checkout, checkout_jwt=jwt, nonce="n"
    )
    paid = await desk.verify(closed)
    assert (bought.verdict, paid.verdict) == (pb.VERDICT_ACCEPT, pb.VERDICT_ACCEPT)
    assert paid.summary[0] == "Pay 19.99 USD, once:"
    now = await desk.get(mandate)
    assert (now.uses, now.spent, now.currency) == (1, "19.99", "USD")
    kept = {
        "checkout": closed.checkout,
        "checkout_receipt": bought.receipt,
        "payment": closed.payment,
    }
    assert (
        await desk.agent.check_dispute(**kept, payment_receipt=paid.receipt)
    ).verdict == pb.VERDICT_ACCEPT
    replay = await desk.verify(closed)
    assert (replay.verdict, replay.reason) == (pb.VERDICT_REJECT, "nonce")
    assert (
        await desk.agent.check_dispute(**kept, payment_receipt=replay.receipt)
    ).reason == "receipt_status"
    assert not (await desk.agent.file_receipt(receipt=replay.receipt)).released
    assert (await desk.close(mandate, nonce="again")).reason == "already_used"
    page = await desk.operator.list_entries(limit=1)
    assert (page.entries[0].chain, page.entries[0].receipt) == (closed.payment, paid.receipt)
    assert len((await desk.operator.list_entries(page_token=page.next_page_token)).entries) == 3


@on_sqlite_alone
async def test_a_purchase_with_the_person_present(desk):
    card, jwt = terms.Instrument(id="card-1", type="card"), offer()
    proposed = await desk.agent.propose_mandate(
        purpose="a pen", checkout_jwt=jwt, instruments=[card]
    )
    mandate = await desk.sign(proposed.mandate)
    assert [(await desk.verify(mandate, nonce="")).reason for _ in range(2)] == ["", "already_used"]
    assert (await desk.get(mandate)).spent == "10.00"
    with pytest.raises(PreconditionError, match="closed"):
        await desk.close(mandate)


async def test_what_is_closed_counts_until_its_own_verifier_refuses_it(desk):
    mandate = await desk.approved(**OFTEN)
    await desk.trust(shop.BANK, keys.ROLE_VERIFIER, "bank")
    first, second, third = [await desk.close(mandate, nonce=n, audience="bank") for n in "abc"]
    assert (second.reason, third.reason, third.payment) == ("", "budget", "")

    async def hand_in(closed, key=shop.BANK, refusal=ap2.RefusedError("funds", "none")):  # noqa: B008
        receipt = ap2.receipt_for(
            "payment", closed.payment, issuer="bank", now=time.time(), id="1", refusal=refusal
        )
        filed = await desk.agent.file_receipt(receipt=receipt.sign(key))
        return filed.reason, filed.released

    local = await desk.verify(first, nonce="a")
    assert (await desk.agent.file_receipt(receipt=local.receipt)).reason == "audience"
    assert await hand_in(first, shop.STRANGER) == ("untrusted_issuer", False)
    assert await hand_in(third) == ("receipt_reference", False)
    assert await hand_in(first, refusal=None) == ("", False)
    assert await hand_in(first) == ("", False)
    assert await hand_in(second) == ("", True)
    assert (await desk.close(mandate, offer(1501))).reason == "budget"
    assert (await desk.close(mandate, offer(1500))).verdict == pb.VERDICT_ACCEPT


@on_sqlite_alone
async def test_an_agent_cant_free_a_payment_by_a_refusal_of_its_own_making(desk):
    mandate = await desk.approved()
    own, bank = (pb.Challenge(audience=name, nonce="n") for name in ("ferrum", "bank"))
    closed = await desk.agent.close_mandate(
        id=mandate.id, checkout_jwt=offer(), merchant=own, processor=bank
    )
    refused = await desk.agent.verify_mandate(family=pb.FAMILY_CHECKOUT, token=closed.checkout)
    await desk.agent.file_receipt(receipt=refused.receipt)
    assert (await desk.close(mandate)).reason == "already_used"

    closed = await desk.close(await desk.approved())
    refused = await desk.verify(closed, nonce="wrong")
    assert (await desk.agent.file_receipt(receipt=refused.receipt)).released
    assert (await desk.verify(closed)).reason == "revoked"


@on_sqlite_alone
async def test_the_agent_signs_for_no_checkout_that_is_forged_lapsed_or_paid(desk):
    mandate, order = await desk.approved(**OFTEN), offer(1)
    unknown = ap2.Checkout.in_jwt(offer(merchant=shop.RIVAL))
    lapsed = unknown.model_copy(update={"expires_at": "2001-01-01"}).sign(shop.STRANGER)
    for checkout_jwt, why in [
        (offer(key=shop.STRANGER), "untrusted_issuer"),
        (f"{shop.encoded({'alg': 'none'})}.{shop.encoded(unknown.claims())}.", "signature"),
        (lapsed, "expired"),
        (offer(0), "schema"),
        (unknown.sign(shop.STRANGER), ""),
        (order, ""),
        (order, "already_used"),
    ]:
        assert (await desk.close(mandate, checkout_jwt)).reason == why
    with pytest.raises(PreconditionError, match="expired"):
        await desk.agent.propose_mandate(
            purpose="x", checkout_jwt=lapsed, instruments=mandate.proposal.instruments
        )


async def test_inspection_notices_a_wrong_role_a_splice_and_a_revocation(desk):
    async def problems(token):
        return str([part.problems for part in (await desk.agent.inspect_token(token=token)).parts])

    mandate, other = await desk.approved(), await desk.approved()
    payment = (await desk.close(mandate)).payment
    assert await problems(payment) == "[[], []]"
    assert "another mandate" in await problems(f"{other.payment}~{payment.partition('~~')[2]}")
    assert "trusted for this" in await problems(
        ap2.sign_root(ap2.ClosedCheckout.of(offer()), shop.SELLER)
    )
    await desk.operator.revoke(id=mandate.id)
    assert "revoked" in await problems(payment)


@on_sqlite_alone
async def test_withheld_choices_need_the_hash(desk):
    closed = await desk.close(await desk.approved(), withhold_choices=True)
    shown = await desk.agent.inspect_token(token=closed.checkout)
    assert "rival" not in str(shown)
    assert (await desk.verify(closed)).reason == "reference"
    assert not (await desk.verify(closed, open_checkout_hash=closed.open_checkout_hash)).reason


async def test_retries_get_the_first_answer(desk):
    mandate = await desk.propose(request_id="r")
    assert await desk.propose(request_id="r") == mandate
    await desk.sign(mandate)
    closed = await desk.close(mandate, jwt := offer(), request_id="r")
    assert await desk.close(mandate, jwt, request_id="r") == closed
    paid = await desk.verify(closed, request_id="r")
    assert (paid.verdict, await desk.verify(closed, request_id="r")) == (pb.VERDICT_ACCEPT, paid)
    with pytest.raises(InvalidArgumentError, match="something else"):
        await desk.close(mandate, request_id="r")


async def test_any_text_gets_a_signed_refusal(desk):
    for token, why in [("", "malformed"), ("a\0.b.c~", "malformed"), ("x" * 10**6, "too_large")]:
        done = await desk.agent.verify_mandate(family=pb.FAMILY_PAYMENT, token=token)
        listed = (await desk.agent.list_keys()).keys
        verifiers = [
            ap2.PublicKey(json.loads(k.jwk)) for k in listed if k.role == keys.ROLE_VERIFIER
        ]
        receipt = ap2.verify_receipt("payment", done.receipt, token, verifiers, None)
        assert (done.reason, receipt.status, receipt.error) == (why, "Error", "invalid_credential")


async def test_only_the_operator_decides_and_only_on_the_proposed_terms(desk):
    mandate, dearer = await desk.propose(), await desk.propose(max_amount="2000")
    for call in (
        desk.agent.decide_mandate(id=mandate.id, approve=True),
        desk.agent.trust_keys(jwks="{}", role=keys.ROLE_PERSON),
        desk.agent.make_key(role=keys.ROLE_MERCHANT, owner="shop"),
        desk.agent.sign_checkout(checkout="{}"),
    ):
        with pytest.raises(PermissionDeniedError):
            await call
    with pytest.raises(PreconditionError, match="isn't trusted"):
        await desk.sign(mandate, shop.STRANGER)
    dearer.id = mandate.id
    with pytest.raises(PreconditionError, match="isn't what was proposed"):
        await desk.sign(dearer)
    await desk.operator.decide_mandate(id=mandate.id, reason="too dear")
    assert (await desk.get(mandate)).approval.reason == "too dear"
    with pytest.raises(PreconditionError, match="rejected"):
        await desk.sign(mandate)


async def test_a_token_has_only_its_own_mandates(desk):
    mandate = await desk.approved()
    other = replace(desk.ferrum.context, principal="token:other", servers=frozenset({"payments"}))
    desk.agent = desk.ferrum.using(other).payments
    assert not (await desk.agent.list_mandates()).mandates
    with pytest.raises(NotFoundError):
        await desk.close(mandate)
    with pytest.raises(PermissionDeniedError, match="payments is off"):
        await desk.ferrum.using(replace(other, servers=None)).payments.list_mandates()


@pytest.mark.parametrize(
    ("what", "why"),
    [*((what, "revoked") for what in ("mandate", "root", "agent")), ("person", "untrusted_issuer")],
)
@on_sqlite_alone
async def test_revoking_stops_closing_and_what_is_closed_already(desk, what, why):
    mandate = await desk.approved(**OFTEN)
    closed = await desk.close(mandate)
    names = {
        "mandate": mandate.id,
        "root": (await desk.agent.inspect_token(token=mandate.checkout)).parts[0].id,
        "agent": json.loads(mandate.holder_jwk)["kid"],
        "person": "person",
    }
    await desk.operator.revoke(id=names[what])
    assert (await desk.verify(closed)).reason == why
    with pytest.raises(PreconditionError, match="revoked"):
        await desk.close(mandate)
    listed = await desk.agent.list_mandates(state=pb.MANDATE_STATE_REVOKED)
    assert [one.id for one in listed.mandates] == [mandate.id]


async def test_revoking_the_agents_key_ends_only_the_mandates_that_name_it(desk):
    waiting, card = await desk.propose(), PENS["instruments"]
    exact = await desk.agent.propose_mandate(purpose="x", checkout_jwt=offer(), instruments=card)
    exact = await desk.sign(exact.mandate)
    await desk.operator.make_key(role=keys.ROLE_AGENT)
    later = await desk.approved()
    await desk.operator.revoke(id=json.loads(waiting.holder_jwk)["kid"])
    states = [(await desk.get(one)).state for one in (waiting, exact, later)]
    assert states == [pb.MANDATE_STATE_REVOKED, *[pb.MANDATE_STATE_APPROVED] * 2]


@on_sqlite_alone
async def test_a_merchant_whose_only_key_is_revoked_is_not_taken_for_a_stranger(desk):
    mandate = await desk.approved()
    await desk.operator.revoke(id=shop.SELLER.public.kid)
    for jwt in (offer(), offer(key=shop.STRANGER)):
        assert (await desk.close(mandate, jwt)).reason == "untrusted_issuer"
        with pytest.raises(PreconditionError, match="isn't trusted"):
            await desk.agent.propose_mandate(
                purpose="x", checkout_jwt=jwt, instruments=mandate.proposal.instruments
            )
    await desk.trust(shop.STRANGER, keys.ROLE_MERCHANT, "shop")
    assert not (await desk.close(mandate, offer(key=shop.STRANGER))).reason


@on_sqlite_alone
async def test_rotation_keeps_earlier_mandates_usable(desk):
    old = await desk.approved()
    await desk.operator.make_key(role=keys.ROLE_AGENT)
    await desk.operator.make_key(role=keys.ROLE_VERIFIER, owner="till")
    await desk.operator.make_key(role=keys.ROLE_VERIFIER)
    assert (await desk.propose()).holder_jwk != old.holder_jwk
    assert (await desk.agent.list_keys()).audience == "till"
    assert not (await desk.verify(await desk.close(old, audience="till"))).reason


async def test_the_trust_list_refuses_what_would_blur_who_signs(desk):
    agent = (await desk.operator.make_key(role=keys.ROLE_AGENT)).key
    with pytest.raises(PreconditionError, match="own key"):
        await desk.operator.trust_keys(
            jwks=agent.jwk.replace(agent.kid, "x"), role=keys.ROLE_PERSON
        )
    with pytest.raises(PreconditionError, match="listed as another"):
        await desk.trust(ap2.PrivateKey("person"), keys.ROLE_PERSON)
    with pytest.raises(InvalidArgumentError, match="merchant's id"):
        await desk.trust(shop.STRANGER, keys.ROLE_MERCHANT)
    await desk.operator.distrust_key(kid="person")
    await desk.trust(shop.PERSON, keys.ROLE_PERSON)
    await desk.operator.revoke(id="person")
    with pytest.raises(PreconditionError, match="revoked"):
        await desk.trust(ap2.PrivateKey("renamed", shop.PERSON.secret), keys.ROLE_PERSON)


async def test_a_mandate_expires_by_the_servers_clock(desk):
    mandate = await desk.approved(valid_for_seconds=60)
    closed = await desk.close(mandate)
    with mock.patch("time.time", return_value=time.time() + 400):
        assert (await desk.verify(closed)).reason == "expired"
        listed = await desk.agent.list_mandates(state=pb.MANDATE_STATE_EXPIRED)
    assert [one.id for one in listed.mandates] == [mandate.id]


@on_sqlite_alone
async def test_terms_that_make_no_sense_name_their_field(desk):
    for changes, field in [
        ({"max_amount": "1.005"}, "max_amount"),
        ({"max_amount": "0"}, "max_amount"),
        ({"currency": "dollars"}, "currency"),
        ({"items": []}, "items"),
        ({"budget": "50"}, "budget"),
        ({"frequency": terms.FREQUENCY_DAILY}, "budget"),
        ({"frequency": terms.FREQUENCY_DAILY, "max_uses": 2}, "valid_for_seconds"),
        (OFTEN | {"budget": "5", "min_amount": "10"}, "budget"),
        ({"not_after": "2001-01-01"}, "not_after"),
        ({"not_before": "tomorrow"}, "not_before"),
        ({"not_before": "2031-01-01", "not_after": "2030-01-01"}, "not_after"),
        ({"checkout_jwt": offer()}, "currency"),
    ]:
        with pytest.raises(InvalidArgumentError) as caught:
            await desk.propose(**changes)
        assert caught.value.field == field
    with mock.patch("ferrum.services.payments.wallet._MAX_WAITING", 1):
        await desk.propose()
        with pytest.raises(LimitExceededError):
            await desk.propose()
