"""The published and reference vectors, and the protocol's schemas."""

import json
import struct

import pytest
from jsonschema import Draft202012Validator, ValidationError
from referencing import Registry
from referencing.jsonschema import DRAFT202012

from ferrum import payments as ap2
from ferrum.services.payments.ap2.cases import check_case
from ferrum.services.payments.ap2.sdjwt import holder_of
from tests.services.payments import shop
from tests.support import SHARED_DATA, require


def folder(name):
    require((SHARED_DATA / name).is_dir(), f"the data set {name}")
    return SHARED_DATA / name


def load(path):
    return json.loads(path.read_bytes())


def verdict_on(case):
    try:
        check_case({name: value for name, value in case.items() if name != "expected"}, now=0)
    except ap2.RefusedError as error:
        return "reject", error.reason
    return "accept", None


def test_every_ap2_vector_has_its_verdict_and_reason():
    cases = list(map(load, sorted(folder("ap2/vectors").glob("*.json"))))
    expected = {c["id"]: (c["expected"]["verdict"], c["expected"]["reason"]) for c in cases}
    assert len(cases) >= 44
    assert {case["id"]: verdict_on(case) for case in cases} == expected


def test_accepted_chains_give_the_payloads_and_references_that_the_sdk_saw():
    cases = [
        c for c in map(load, folder("ap2/vectors").glob("*.json")) if "payloads" in c["expected"]
    ]
    assert cases
    for case in cases:
        token, expected = case["token"], case["expected"]
        chain = ap2.read_unverified(token)
        assert [segment.mandate.claims() for segment in chain.segments] == expected["payloads"]
        references = {"sdk": ap2.reference_to(token), "spec": ap2.reference_to(token, spec=True)}
        assert references == expected["receipt_reference"]


def test_the_specifications_tokens_hold_together():
    tokens = load(folder("ap2/schemas") / "spec-example-tokens.json")
    checkout, payment = (ap2.read_unverified(tokens[f]["chain"]) for f in ("checkout", "payment"))
    for chain in (checkout, payment):
        first, last = chain.segments
        claims = last.token.verify(holder_of(first.mandate.claims())).claims
        assert claims["sd_hash"] == ap2.digest(str(first.token))
    reference = payment.segments[0].mandate.limit(ap2.Reference)
    assert [reference.conditional_transaction_id] == checkout.open_hashes
    assert payment.last.transaction_id == ap2.digest(checkout.last.checkout_jwt)


@pytest.mark.parametrize("file", ["rfc9901-examples.json", "library-cases.json"])
def test_sd_jwt_presentations_disclose_the_expected_claims(file):
    cases = load(folder("sd-jwt") / file)
    assert cases
    for case in cases:
        key, clock = ap2.PublicKey(case["issuer_key"]), ap2.Clock(case["now"])
        challenge = ap2.Challenge(case["aud"], case["nonce"]) if case["key_binding"] else None
        claims = ap2.verify_presentation(case["presentation"], key, clock, challenge)
        assert claims == case["expected_claims"], case["id"]
        assert ap2.verify_presentation(case["issuance"], key, clock).keys() >= claims.keys()


def test_canonical_json_of_documents_and_numbers():
    data = folder("rfc8785")
    documents = sorted((data / "input").iterdir())
    assert len(documents) == 6
    for file in documents:
        assert ap2.canonical_json(load(file)) == (data / "output" / file.name).read_bytes()
    for line in (data / "es6-numbers-10k.txt").read_text().splitlines():
        bits, text = line.split(",")
        assert (
            ap2.canonical_json(*struct.unpack(">d", bytes.fromhex(bits.zfill(16)))) == text.encode()
        )


@pytest.fixture
def fits():
    """The schemas' ids aren't their paths, so references are resolved by file name."""
    schemas = {file.name: load(file) for file in folder("ap2/schemas").rglob("*.json")}
    registry = Registry(
        retrieve=lambda uri: DRAFT202012.create_resource(schemas[uri.rpartition("/")[2]])
    )
    return lambda claims, name: Draft202012Validator(
        schemas[f"{name}.json"], registry=registry
    ).validate(claims)


def test_what_is_issued_fits_the_schemas(fits):
    pisp = ap2.Pisp(legal_name="Pay Ltd", brand_name="Pay", domain_name="pay.example")
    pair = shop.open_pair(
        ap2.AmountRange(currency="USD", max=2000, min=1),
        ap2.AllowedPayees(allowed=[shop.SHOP]),
        ap2.AllowedInstruments(allowed=[shop.CARD]),
        ap2.AllowedPisps(allowed=[pisp]),
        ap2.ExecutionDate(not_before="2020-01-01", not_after="2100-01-01"),
        ap2.Budget(currency="USD", max=19.99),
        ap2.Recurrence(frequency="MONTHLY", max_occurrences=2),
    )
    paid = shop.purchase(pair, pisp=pisp)
    for family, token in (("checkout", paid.companion), ("payment", paid.token)):
        opened, closed = (
            s.disclosed.claims["delegate_payload"][0] for s in ap2.read_unverified(token).segments
        )
        fits(opened, f"open_{family}_mandate")
        fits(opened["cnf"]["jwk"], "jwk")
        fits(closed, f"{family}_mandate")
        for refusal in (None, ap2.RefusedError("budget", "too much")):
            receipt = ap2.receipt_for(
                family, token, issuer="bank", now=1.5, id="1", refusal=refusal
            )
            fits(receipt.claims(), f"{family}_receipt")
    fits(ap2.Checkout.in_jwt(paid.checkout_jwt).claims(), "checkout")
    with pytest.raises(ValidationError):
        fits(closed | {"payment_amount": {"amount": 1.5, "currency": "USD"}}, "payment_mandate")
