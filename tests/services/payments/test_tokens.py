"""Signatures, keys and selective disclosure."""

import subprocess
import sys
from dataclasses import replace

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given, settings
from hypothesis import strategies as st
from jose import jwk, jws

from ferrum import payments as ap2
from ferrum.client import InvalidArgumentError, PermissionDeniedError
from ferrum.services.payments.ap2.es256 import Jwt
from ferrum.services.payments.ap2.explaining import explain
from tests.services.payments import shop
from tests.services.payments.shop import AGENT, CLOCK, PERSON, TRUST, encoded, reason, refusal

PAIR = shop.open_pair(ap2.AllowedPayees(allowed=[shop.SHOP, shop.RIVAL]))
PAID = shop.purchase(PAIR)
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("abc", max_size=2), inner, max_size=3)
    ),
    max_leaves=8,
)


def signed(header, payload, key=PERSON):
    """A true signature over any bytes at all."""
    text = f"{encoded(header)}.{encoded(payload)}"
    return f"{text}.{encoded(key._key.sign(text.encode()))}"


def claims_of(token):
    return Jwt.parse(token).verified_claims(PERSON.public)


@pytest.mark.long
def test_python_jose_signs_with_cryptography_and_never_loads_ecdsa():
    code = "from ferrum.payments import *; PrivateKey().sign({}); import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "jose.backends.cryptography_backend" in loaded
    assert "ecdsa" not in loaded


def test_signatures_are_randomised_and_plain_python_jose_reads_them():
    first, second = (PERSON.sign({"a": "é"}) for _ in range(2))
    assert first != second
    assert jws.verify(first, PERSON.public.jwk, ["ES256"]).decode() == '{"a":"é"}'


@pytest.mark.parametrize(
    ("token", "why"),
    [
        (signed({"alg": "none"}, {}), "signature"),
        (f"{encoded({'alg': 'none'})}.{encoded({})}.", "signature"),
        (jws.sign({}, PERSON.public.jwk["x"], algorithm="HS256"), "signature"),
        (signed({"alg": ["ES256"]}, {}), "signature"),
        (signed({"alg": "ES256", "crit": ["exp"]}, {}), "signature"),
        (signed({"alg": "ES256", "jwk": AGENT.public.jwk}, {}, AGENT), "signature"),
        (PERSON.sign({}) + "==", "signature"),
        (signed(b'{"alg":"none","alg":"ES256"}', {}), "malformed"),
        (signed({"alg": "ES256"}, b'{"a":1,"a":2}'), "malformed"),
        (signed({"alg": "ES256"}, b'{"a":NaN}'), "malformed"),
        (signed({"alg": "ES256"}, b'{"a":1e999}'), "malformed"),
        (signed({"alg": "ES256"}, rb'{"a":"\ud800"}'), "malformed"),
        (signed({"alg": "ES256"}, b'{"a":' + b"[" * 40 + b"]" * 40 + b"}"), "malformed"),
        (signed({"alg": "ES256"}, b"[" * 50_000), "malformed"),
        (signed({"alg": "ES256"}, []), "malformed"),
        ("é.é.é", "malformed"),
        ("", "malformed"),
        ("a" * 200_000, "too_large"),
    ],
    ids=lambda value: "" if len(value) > 10 else value,
)
def test_a_jwt_has_one_algorithm_and_one_reading(token, why):
    assert reason(claims_of, token) == why


P384 = jwk.construct(ec.generate_private_key(ec.SECP384R1()).public_key(), "ES256").to_dict()


@pytest.mark.parametrize(
    "changes",
    [
        P384,
        P384 | {"crv": "P-256"},
        {"d": "AA"},
        {"y": AGENT.public.jwk["y"]},
        {"use": "enc"},
        {"key_ops": ["sign"]},
        {"alg": "ES384"},
        {"k": "x"},
        {"kid": 1},
        {"x": None},
    ],
)
def test_only_a_public_p256_key_for_signatures_is_a_key(changes):
    with pytest.raises(InvalidArgumentError, match="no public key for ES256"):
        ap2.PublicKey(PERSON.public.jwk | changes)


def test_a_set_of_keys_may_hold_other_kinds():
    sealing = [PERSON.public.jwk | {"kid": "e"} | m for m in ({"use": "enc"}, {"alg": "ECDH-ES"})]
    keys = ap2.keys_in({"keys": [P384, {"kty": "RSA"}, *sealing, PERSON.public.jwk]})
    assert [key.kid for key in keys] == ["person"]


@pytest.mark.long
def test_a_sealed_key_opens_with_its_passphrase_alone_however_that_is_composed():
    sealed = ap2.seal(PERSON, "caf\u00e9 au lait")
    assert encoded(PERSON.secret) not in sealed
    assert ap2.unseal(sealed, "cafe\u0301 au lait").public.jwk == PERSON.public.jwk
    with pytest.raises(PermissionDeniedError):
        ap2.unseal(sealed, "cafe au lait")
    with pytest.raises(InvalidArgumentError, match="can't be read"):
        ap2.unseal(sealed[:-9], "")
    with pytest.raises(InvalidArgumentError, match="10 characters"):
        ap2.seal(PERSON, "short")


def test_a_holder_withholds_claims_and_binds_the_rest():
    hide = ap2.Disclosable
    claims = {
        "cnf": shop.held_by(AGENT),
        "age": hide(40),
        "home": hide({"lines": [hide("a"), hide("b")]}),
    }
    token = ap2.SdJwt.issue(claims, PERSON).withholding([("age",), ("home", "lines", 0)])
    shown = token.bound(AGENT, audience="bank", nonce="n-1", now=shop.NOW)
    verifying = (PERSON.public, CLOCK, shop.CHALLENGE)
    assert ap2.verify_presentation(shown, *verifying) == {
        "cnf": claims["cnf"],
        "home": {"lines": ["b"]},
    }
    less = str(token.withholding([("home",)])) + shown.rpartition("~")[2]
    for presentation, why in {
        str(token): "binding",
        less: "binding",
        token.bound(PERSON, audience="bank", nonce="n-1", now=shop.NOW): "signature",
        token.bound(AGENT, audience="other", nonce="n-1", now=shop.NOW): "audience",
        token.bound(AGENT, audience="bank", nonce="other", now=shop.NOW): "nonce",
        str(token) + AGENT.sign({}): "typ",
    }.items():
        assert reason(ap2.verify_presentation, presentation, *verifying) == why


MEMBER, ELEMENT, RESERVED = encoded(["s", "a", 1]), encoded(["s", 1]), encoded(["s", "_sd", []])


@pytest.mark.parametrize(
    ("payload", "disclosures"),
    [
        ({"_sd": [ap2.digest(MEMBER)]}, [MEMBER, MEMBER]),
        ({"_sd": ["x"], "b": {"_sd": ["x"]}}, []),
        ({}, [MEMBER]),
        ({"_sd": [ap2.digest(ELEMENT)]}, [ELEMENT]),
        ({"b": [{"...": ap2.digest(MEMBER)}]}, [MEMBER]),
        ({"_sd": [ap2.digest(RESERVED)]}, [RESERVED]),
        ({"_sd": [ap2.digest(MEMBER)], "a": 2}, [MEMBER]),
        ({"_sd": [ap2.digest("!")]}, ["!"]),
        ({"_sd": [1]}, []),
        ({"_sd": "x"}, []),
        ({"_sd_alg": "md5"}, []),
    ],
)
def test_disclosures_that_rfc_9901_forbids(payload, disclosures):
    token = "~".join([PERSON.sign(payload), *disclosures, ""])
    assert reason(ap2.verify_presentation, token, PERSON.public, CLOCK) == "disclosure"


@pytest.mark.parametrize("presented", [PAID, shop.as_checkout(PAID)], ids=lambda one: one.family)
@pytest.mark.long
def test_changing_any_one_character_of_a_chain_is_refused(presented):
    alone = replace(presented, companion="", open_checkout_hash=ap2.digest(PAIR[0]))
    ap2.verify(alone, TRUST, CLOCK)
    token = alone.token
    for at, character in enumerate(token):
        altered = token[:at] + chr(ord(character) ^ 1) + token[at + 1 :]
        assert refusal(replace(alone, token=altered))


@settings(max_examples=150)
@given(
    st.integers(0, len(PAID.token) - 1),
    st.integers(0, 3),
    st.text(max_size=3) | st.sampled_from("~.=A"),
)
def test_no_splice_is_accepted_or_crashes_the_inspection(at, cut, inserted):
    if (token := PAID.token[:at] + inserted + PAID.token[at + cut :]) != PAID.token:
        assert refusal(replace(PAID, token=token))
        explained(token)


def explained(token):
    try:
        assert explain(token, TRUST, CLOCK)
    except ap2.RefusedError as error:
        assert str(error)  # noqa: PT017


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places(part, (*path, key))


def with_value(value, path, new):
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = with_value(value[path[0]], path[1:], new)
    return copy


WIDE = shop.open_pair(
    ap2.AmountRange(currency="USD", max=2000),
    ap2.Budget(currency="USD", max=50.5),
    ap2.Recurrence(frequency="MONTHLY", max_occurrences=3),
    ap2.ExecutionDate(not_after="2100-01-01"),
    ap2.AllowedPayees(allowed=[shop.SHOP]),
)
MANDATES = [s.mandate.claims() for s in ap2.read_unverified(shop.purchase(WIDE).token).segments]


@settings(max_examples=150)
@given(st.sampled_from([path for path in places(MANDATES) if path]), JSON)
def test_whatever_a_signer_puts_in_a_mandate_gets_a_verdict(path, value):
    opened, closed = with_value(MANDATES, path, value)
    token = shop.hop(shop.root(opened), closed)
    known = {
        "transaction_id": MANDATES[1]["transaction_id"],
        "open_checkout_hash": ap2.digest(WIDE[0]),
    }
    presented = ap2.Presentation(
        family="payment", token=token, audience="bank", nonce="n-1", **known
    )
    explained(token)
    try:
        paid = ap2.verify(presented, TRUST, CLOCK, ap2.Usage()).last.payment_amount
    except ap2.RefusedError:
        return
    assert paid.currency == "USD"
    assert paid.amount > 0
    assert path[0] == 0 or paid.amount <= 2000
