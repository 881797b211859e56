"""Ids that make a retry safe."""

import hashlib
import json
import secrets


def id_for(noun: str, request_id: str, *whose: str) -> str:
    """The same for the same `request_id` of the same caller, and a new one each time without it."""
    if not request_id:
        return f"{noun}-{secrets.token_hex(12)}"
    return f"{noun}-{hashlib.sha256(json.dumps([request_id, *whose]).encode()).hexdigest()[:24]}"
