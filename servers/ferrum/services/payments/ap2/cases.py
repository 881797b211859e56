"""A verification that is wholly described by one JSON document, for audits."""

from typing import Annotated, Any, Literal

from pydantic import Field

from ferrum.client import InvalidArgumentError
from ferrum.services.payments.ap2.clock import SKEW_SECONDS, Clock
from ferrum.services.payments.ap2.constraints import Usage
from ferrum.services.payments.ap2.dispute import Evidence, check_dispute
from ferrum.services.payments.ap2.es256 import keys_in
from ferrum.services.payments.ap2.mandates import Family
from ferrum.services.payments.ap2.model import Model
from ferrum.services.payments.ap2.receipts import verify_receipt
from ferrum.services.payments.ap2.refusal import UNRESOLVED, RefusedError
from ferrum.services.payments.ap2.trust import Trust
from ferrum.services.payments.ap2.verifying import Presentation, verify

_Seconds = Annotated[float, Field(ge=0, le=2e11)]
_Count = Annotated[int, Field(ge=0, le=2**63)]


class _Usage(Model):
    total_amount: _Count = 0
    total_uses: _Count = 0
    last_used_date: _Seconds | None = None


class _Context(Model):
    transaction_id: str | None = None
    open_checkout_hash: str | None = None
    usage: _Usage | None = None
    checkout_jwt: str | None = None
    merchant_key: dict[str, Any] | None = None
    mandate_chain: str | None = None
    checkout_chain: str | None = None
    open_checkout: str | None = None
    checkout_receipt: str | None = None
    payment_receipt: str | None = None
    verifier_keys: list[Any] | dict[str, Any] | None = None


class _Case(Model):
    kind: Literal["payment", "checkout", "payment_receipt", "checkout_receipt", "dispute"]
    token: str
    trusted_keys: list[Any] | dict[str, Any]
    now: _Seconds | None = None
    clock_skew_seconds: _Seconds | None = None
    aud: str | None = None
    nonce: str | None = None
    context: _Context | None = None


def check_case(document: Any, now: float) -> None:
    """`now` serves if the document has none.

    Raises:
        RefusedError: The token is not to be accepted.
        InvalidArgumentError: The document around it is wrong.
    """
    try:
        case = _Case.read(document)
    except RefusedError as error:
        raise InvalidArgumentError(f"this is no case to check: {error}") from error
    known, keys = case.context or _Context(), keys_in(case.trusted_keys)
    skew = SKEW_SECONDS if case.clock_skew_seconds is None else case.clock_skew_seconds
    clock = Clock(now if case.now is None else case.now, skew)
    trust = Trust(
        issuers=keys,
        merchants=keys_in(known.merchant_key or []),
        verifiers=keys_in(known.verifier_keys or []),
    )
    family: Family = "checkout" if case.kind.startswith("checkout") else "payment"
    if case.kind == "dispute":
        evidence = Evidence(
            checkout=_needed(known, "checkout_chain"),
            checkout_receipt=_needed(known, "checkout_receipt"),
            payment=case.token,
            payment_receipt=_needed(known, "payment_receipt"),
            open_checkout=known.open_checkout or "",
        )
        check_dispute(evidence, trust, skew)
    elif case.kind.endswith("receipt"):
        verify_receipt(family, case.token, _needed(known, "mandate_chain"), keys, clock)
    else:
        verify(_presentation(family, case, known), trust, clock, _usage(known.usage))


def _presentation(family: Family, case: _Case, known: _Context) -> Presentation:
    return Presentation(
        family=family,
        token=case.token,
        audience=case.aud or "",
        nonce=case.nonce or "",
        checkout_jwt=known.checkout_jwt or "",
        transaction_id=known.transaction_id or "",
        open_checkout_hash=known.open_checkout_hash or "",
        companion=(known.checkout_chain or "") if family == "payment" else "",
    )


def _usage(stated: _Usage | None) -> Usage | None:
    return Usage(stated.total_amount, stated.total_uses, stated.last_used_date) if stated else None


def _needed(known: _Context, name: str) -> str:
    if not (token := getattr(known, name)):
        reason = "receipt_reference" if name == "mandate_chain" else "missing_context"
        raise RefusedError(reason, f"context.{name} is missing", UNRESOLVED)
    return str(token)
