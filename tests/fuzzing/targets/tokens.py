"""A token as it is sent, or a JSON recipe for the tokens of a whole purchase.

A recipe is signed after it was mutated, so that its claims get past the checks of signatures.
Its members are made in order. In one, `{"$sd": value}` is a disclosure, and a string such as
`"$hash:offer"` refers to an earlier member.
"""

import hashlib
import json
from contextlib import suppress

from ferrum import payments as ap2
from ferrum.client import InvalidArgumentError
from ferrum.services.payments.ap2.encoding import b64
from ferrum.services.payments.ap2.explaining import explain
from tests.fuzzing.mutation import mutate_json, mutate_text
from tests.services.payments import test_legacy as legacy
from tests.services.payments.shop import CHALLENGE, CLOCK, NOW

_KEYS = {
    name: ap2.PrivateKey(name, hashlib.sha256(name.encode()).digest())
    for name in ("person", "agent", "seller", "bank")
}
_TRUST = ap2.Trust(
    issuers=[_KEYS["person"].public],
    merchants=[_KEYS["seller"].public],
    verifiers=[_KEYS["bank"].public],
    owners={"seller": "shop", "bank": "bank"},
)
_FORMS = {
    "text": lambda made: made,
    "hash": lambda made: ap2.digest(str(made)),
    "jwt_hash": lambda made: ap2.digest(str(made).partition("~")[0]),
    "hex": lambda made: hashlib.sha256(ap2.canonical_json(made)).hexdigest(),
}


class _Tokens(dict):
    def __init__(self, recipe):
        for name, member in recipe.items():
            self._disclosures = []
            self[name] = self._made(member)

    def __missing__(self, name):
        return ""

    def joined(self, *names, by="~"):
        return by.join(str(self[name]) for name in names if self[name])

    def _made(self, value):
        match value:
            case {"$signer": str(signer), "header": header, "claims": claims} if signer in _KEYS:
                signed = f"{_encoded(header)}.{_encoded(self._made(claims))}"
                jwt = f"{signed}.{b64(_KEYS[signer]._key.sign(signed.encode()))}"
                return "~".join([jwt, *self._disclosures, ""]) if "$sd-jwt" in value else jwt
            case {"$sd": hidden}:
                return {"...": self._hide(hidden)}
            case {"$join": list(parts)}:
                return "".join(str(self._made(part)) for part in parts)
            case dict():
                hidden = {k: v for k, v in value.items() if isinstance(v, dict) and "$sd" in v}
                digests = [self._hide(one["$sd"], name) for name, one in hidden.items()]
                shown = {name: self._made(one) for name, one in value.items() if name not in hidden}
                return ({"_sd": digests} if digests else {}) | shown
            case list():
                return [self._made(one) for one in value]
            case str() if value.startswith("$") and ":" in value:
                form, _, name = value[1:].partition(":")
                with suppress(KeyError, InvalidArgumentError):
                    return _FORMS[form](self[name])
        return value

    def _hide(self, value, *name):
        made = self._made(value)
        self._disclosures.append(_encoded([f"salt-{len(self._disclosures)}", *name, made]))
        return ap2.digest(self._disclosures[-1])


def _encoded(value):
    return b64(json.dumps(value).encode())


def _jwt(signer, claims, typ="JWT"):
    return {"$signer": signer, "header": {"alg": "ES256", "typ": typ, "kid": signer}} | {
        "claims": claims
    }


def _sd_jwt(signer, claims, typ="dc+sd-jwt"):
    return _jwt(signer, claims | {"_sd_alg": "sha-256"}, typ) | {"$sd-jwt": True}


def _root(mandate):
    return _sd_jwt("person", {"delegate_payload": [{"$sd": mandate}]})


def _hop(mandate, previous, typ="kb+sd-jwt"):
    return _sd_jwt("agent", {"delegate_payload": [{"$sd": mandate}]} | _proof(previous), typ)


def _proof(previous):
    return {"iat": NOW, "aud": "bank", "nonce": "n-1", "sd_hash": f"$hash:{previous}"}


def _receipt(chain, **ids):
    claims = {"status": "Success", "iss": "bank", "iat": NOW, "reference": f"$jwt_hash:{chain}"}
    return _jwt("bank", claims | ids)


_HOLDER = {"cnf": {"jwk": _KEYS["agent"].public.jwk}, "iat": NOW, "exp": NOW + 60}
_SHOP, _CARD = {"id": "shop", "name": "The Shop"}, {"id": "card", "type": "card"}
_PISP = {"legal_name": "Pay Ltd", "brand_name": "Pay", "domain_name": "pay.example"}
_PEN, _TOTALS = {"id": "pen", "title": "Pen"}, [{"type": "total", "amount": 1000}]
OFFER = {
    "id": "order",
    "merchant": _SHOP,
    "line_items": [{"id": "1", "item": _PEN | {"price": 500}, "quantity": 2, "totals": _TOTALS}],
    "currency": "USD",
    "totals": _TOTALS,
    "expires_at": "2030-01-01T00:00:00Z",
}
_WANTED = {"id": "1", "acceptable_items": [{"$sd": _PEN}], "quantity": 2}
_BUYING = _HOLDER | {
    "vct": "mandate.checkout.open.1",
    "constraints": [
        {"type": "checkout.line_items", "items": [_WANTED]},
        {"type": "checkout.allowed_merchants", "allowed": [{"$sd": _SHOP}]},
    ],
}
_REFERENCE = {"type": "payment.reference", "conditional_transaction_id": "$hash:open_checkout"}
_PAYING = _HOLDER | {
    "vct": "mandate.payment.open.1",
    "constraints": [
        _REFERENCE,
        {"type": "payment.amount_range", "currency": "USD", "min": 1, "max": 2000},
        {"type": "payment.allowed_payees", "allowed": [{"$sd": _SHOP}]},
        {"type": "payment.allowed_payment_instruments", "allowed": [{"$sd": _CARD}]},
        {"type": "payment.allowed_pisps", "allowed": [_PISP]},
        {"type": "payment.execution_date", "not_before": "2020-01-01", "not_after": "2030-01-01"},
        {"type": "payment.budget", "currency": "USD", "max": 5000.5},
        {"type": "payment.agent_recurrence", "frequency": "MONTHLY", "max_occurrences": 3},
    ],
}
_BOUGHT = {
    "vct": "mandate.checkout.1",
    "checkout_jwt": "$text:offer",
    "checkout_hash": "$hash:offer",
}
_PAID = {
    "vct": "mandate.payment.1",
    "transaction_id": "$hash:offer",
    "payee": _SHOP,
    "payment_amount": {"amount": 1000, "currency": "USD"},
    "payment_instrument": _CARD,
    "pisp": _PISP,
    "execution_date": "2029-01-01T00:00:00Z",
}
_IDS = dict.fromkeys(("payment_id", "psp_confirmation_id", "network_confirmation_id"), "1")
_OFFERED = {"offer": _jwt("seller", OFFER)}
_OPENED = _OFFERED | {
    "open_checkout": _root(_BUYING),
    "checkout": _hop(_BOUGHT, "open_checkout"),
    "open_payment": _root(_PAYING),
}
_RECIPES = [
    _OPENED | {"payment": _hop(_PAID, "open_payment")},
    _OPENED
    | {
        "passed_on": _hop(
            _PAYING | {"constraints": [_REFERENCE], "payee": _SHOP}, "open_payment", "kb+sd-jwt+kb"
        ),
        "payment": _hop(_PAID, "passed_on"),
    },
    _OFFERED
    | {
        "checkout": _root(_BOUGHT),
        "payment": _root(_PAID),
        "checkout_receipt": _receipt("checkout", order_id="1"),
        "payment_receipt": _receipt("payment", **_IDS),
    },
    {
        "credential": _sd_jwt("person", _HOLDER | {"name": {"$sd": {"all": [{"$sd": "A"}]}}}),
        "proof": _jwt("agent", _proof("credential"), "kb+jwt"),
    },
    {"legacy": legacy.INTENT},
    {
        "contents": legacy.CONTENTS,
        "cart": {
            "contents": "$text:contents",
            "merchant_authorization": _jwt("seller", {"cart_hash": "$hex:contents"}),
        },
        "terms": legacy.PAYING,
        "credential": _sd_jwt("person", _HOLDER),
        "proof": _jwt(
            "agent",
            _proof("credential") | {"transaction_data": ["$hex:cart", "$hex:terms"]},
            "kb+jwt",
        ),
        "legacy": {
            "ap2.mandates.CartMandate": "$text:cart",
            "ap2.mandates.PaymentMandate": {
                "payment_mandate_contents": "$text:terms",
                "user_authorization": {"$join": ["$text:credential", "$text:proof"]},
            },
        },
    },
]
_SENT = _Tokens(_RECIPES[0])
SEEDS = [*map(json.dumps, _RECIPES), _SENT["offer"], _SENT.joined("open_payment", "payment")]
_WORDS = [
    *("~", "~~", ".", "=", "e30", "_sd", "...", "$sd", "cnf", "crit", "exp", "nbf", "iat", "kid"),
    *("issuer_jwt_hash", "risk_data", "payment_amount", "execution_date", "key_ops", "Error"),
    *("JPY", "KWD", "XAU", "usd", "DAILY", "ON_DEMAND", "ANNUALLY", "total", "kb+sd-jwt+kb"),
    *("$text:offer", "$hash:open_checkout", _PAID["vct"], _BUYING["vct"], "payment.budget"),
]


def mutate(text, random):
    try:
        return mutate_json(text, random, _WORDS)
    except (ValueError, RecursionError):
        return mutate_text(text, random, _WORDS)


def _holds(check, *arguments):
    try:
        check(*arguments)
    except ap2.RefusedError as refusal:
        ap2.receipt_for("payment", "", issuer="bank", now=NOW, id="1", refusal=refusal)
        return False
    return True


def _show(token):
    for part in explain(token, _TRUST, CLOCK):
        json.dumps([part.lines, part.problems, part.claims], ensure_ascii=False).encode()


def run(data):
    text = data.decode(errors="replace")
    try:
        made = _Tokens(json.loads(text))
    except (ValueError, RecursionError, AttributeError):
        made = _Tokens({})
        made.update(payment=text, credential=text)
    offer, shown = made.joined("offer"), made.joined("credential", "proof", by="")
    checkout = made.joined("open_checkout", "checkout")
    payment = made.joined("open_payment", "passed_on", "payment")
    receipts = made.joined("checkout_receipt"), made.joined("payment_receipt")
    for token in filter(None, (offer, checkout, payment, shown, *receipts)):
        _holds(_show, token)
    if made["legacy"]:
        return _holds(_show, json.dumps(made["legacy"]))
    if shown and _holds(ap2.verify_presentation, shown, _TRUST.issuers[0], CLOCK, CHALLENGE):
        return True
    if any(receipts):
        evidence = ap2.Evidence(
            checkout=checkout,
            checkout_receipt=receipts[0],
            payment=payment,
            payment_receipt=receipts[1],
        )
        return _holds(ap2.check_dispute, evidence, _TRUST)
    known = {"audience": "bank", "nonce": "n-1", "checkout_jwt": offer}
    bought = ap2.Presentation(family="checkout", token=checkout, companion=payment, **known)
    paid = ap2.Presentation(family="payment", token=payment, companion=checkout, **known)
    _holds(ap2.verify, bought, _TRUST, CLOCK, ap2.Usage(1000, 1, NOW - 86_400))
    return _holds(ap2.verify, paid, _TRUST, CLOCK, ap2.Usage())
