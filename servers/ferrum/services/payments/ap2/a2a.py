"""Mandates and receipts in A2A messages, as JSON, so that any version of any SDK can send them.

Each travels as one string: an SDK may turn the integers of a data part into floats.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, Self, get_args

from ferrum.client import InvalidArgumentError
from ferrum.engines.ap2_parts import EXTENSION_URI, KEYS
from ferrum.services.payments.ap2.refusal import RefusedError, quoted

Role = Literal["merchant", "shopper", "credentials-provider", "payment-processor"]


@dataclass(frozen=True, kw_only=True)
class Carried:
    """The tokens in a message. Those that it lacks are empty."""

    checkout: str = ""
    payment: str = ""
    checkout_receipt: str = ""
    payment_receipt: str = ""

    @classmethod
    def in_message(cls, message: Mapping[str, Any]) -> Self:
        """Of a message or an artifact of A2A 1.0 or 0.3. Raises RefusedError if it is ambiguous."""
        parts = message.get("parts")
        data = (
            [p.get("data") for p in parts if isinstance(p, dict)] if isinstance(parts, list) else []
        )
        found: dict[str, str] = {}
        for name, key in KEYS.items():
            for token in (one[key] for one in data if isinstance(one, dict) and key in one):
                if not isinstance(token, str) or found.setdefault(name, token) != token:
                    raise RefusedError("malformed", f"{key} must be one string")
        return cls(**found)

    def added_to(self, message: Mapping[str, Any], *, v0_3: bool = False) -> dict[str, Any]:
        """A copy of the message with a data part for each token, which names the extension."""
        kind = {"kind": "data"} if v0_3 else {}
        tokens = {KEYS[field.name]: getattr(self, field.name) for field in fields(self)}
        parts = [kind | {"data": {key: token}} for key, token in tokens.items() if token]
        extensions = [*dict.fromkeys([*(message.get("extensions") or ()), EXTENSION_URI])]
        return {**message, "parts": [*message.get("parts", ()), *parts], "extensions": extensions}


def declaring_ap2(
    card: Mapping[str, Any], roles: Iterable[Role], *, required: bool = False
) -> dict[str, Any]:
    """A copy of an agent card that declares the extension. Sign a card after this, not before."""
    if not (named := list(roles)) or not set(named) <= set(get_args(Role)):
        choices = ", ".join(get_args(Role))
        raise InvalidArgumentError(f"the roles are {quoted(named)}; give some of {choices}")
    capabilities = card.get("capabilities") or {}
    others = [
        one for one in capabilities.get("extensions") or () if one.get("uri") != EXTENSION_URI
    ]
    own = {
        "uri": EXTENSION_URI,
        "description": "Takes part in payments by AP2 mandates.",
        "required": required,
        "params": {"roles": named},
    }
    return {**card, "capabilities": {**capabilities, "extensions": [*others, own]}}
