"""AP2 mandates in a Python program: issue, close and verify them. It moves no money."""

from ferrum.engines.ap2_parts import EXTENSION_URI
from ferrum.services.payments.ap2.a2a import Carried, declaring_ap2
from ferrum.services.payments.ap2.chain import Chain, Segment, read_unverified
from ferrum.services.payments.ap2.checkout import Checkout, Line, Product, Total
from ferrum.services.payments.ap2.clock import Clock
from ferrum.services.payments.ap2.constraints import (
    AllowedInstruments,
    AllowedMerchants,
    AllowedPayees,
    AllowedPisps,
    AmountRange,
    Budget,
    Constraint,
    ExecutionDate,
    LineItems,
    Recurrence,
    Reference,
    Requirement,
    Usage,
)
from ferrum.services.payments.ap2.dispute import Evidence, check_dispute
from ferrum.services.payments.ap2.encoding import canonical_json, digest
from ferrum.services.payments.ap2.es256 import PrivateKey, PublicKey, keys_in
from ferrum.services.payments.ap2.issuing import (
    close_checkout,
    close_payment,
    delegate,
    sign_open_pair,
    sign_root,
)
from ferrum.services.payments.ap2.legacy import CartMandate, IntentMandate, PaymentMandate
from ferrum.services.payments.ap2.mandates import (
    ClosedCheckout,
    ClosedPayment,
    OpenCheckout,
    OpenPayment,
)
from ferrum.services.payments.ap2.model import Instrument, Item, Merchant, Pisp
from ferrum.services.payments.ap2.money import Amount
from ferrum.services.payments.ap2.receipts import (
    CheckoutReceipt,
    PaymentReceipt,
    Receipt,
    receipt_for,
    reference_to,
    verify_receipt,
)
from ferrum.services.payments.ap2.refusal import RefusedError
from ferrum.services.payments.ap2.sdjwt import Challenge, Disclosable, SdJwt, verify_presentation
from ferrum.services.payments.ap2.trust import Trust
from ferrum.services.payments.ap2.verifying import Presentation, verify
from ferrum.services.payments.ledger import Accepted, Ledger
from ferrum.services.payments.sealing import seal, unseal

__all__ = [
    "EXTENSION_URI",
    "Accepted",
    "AllowedInstruments",
    "AllowedMerchants",
    "AllowedPayees",
    "AllowedPisps",
    "Amount",
    "AmountRange",
    "Budget",
    "Carried",
    "CartMandate",
    "Chain",
    "Challenge",
    "Checkout",
    "CheckoutReceipt",
    "Clock",
    "ClosedCheckout",
    "ClosedPayment",
    "Constraint",
    "Disclosable",
    "Evidence",
    "ExecutionDate",
    "Instrument",
    "IntentMandate",
    "Item",
    "Ledger",
    "Line",
    "LineItems",
    "Merchant",
    "OpenCheckout",
    "OpenPayment",
    "PaymentMandate",
    "PaymentReceipt",
    "Pisp",
    "Presentation",
    "PrivateKey",
    "Product",
    "PublicKey",
    "Receipt",
    "Recurrence",
    "Reference",
    "RefusedError",
    "Requirement",
    "SdJwt",
    "Segment",
    "Total",
    "Trust",
    "Usage",
    "canonical_json",
    "check_dispute",
    "close_checkout",
    "close_payment",
    "declaring_ap2",
    "delegate",
    "digest",
    "keys_in",
    "read_unverified",
    "receipt_for",
    "reference_to",
    "seal",
    "sign_open_pair",
    "sign_root",
    "unseal",
    "verify",
    "verify_presentation",
    "verify_receipt",
]
