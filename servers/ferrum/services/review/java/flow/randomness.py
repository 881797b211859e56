"""Predictable numbers matter only where they become something secret, which its name tells."""

import re
from functools import lru_cache

from tree_sitter import Node

from ferrum.services.review.engine.findings import Hit
from ferrum.services.review.java.flow.machine import Machine
from ferrum.services.review.java.flow.threats import RANDOM
from ferrum.services.review.java.flow.values import Value
from ferrum.services.review.java.syntax import words

_SECRET = re.compile(
    r"\b(token|pass(word|wd|code|phrase)|pwd|secret|salt|nonce|otp|pin|iv|[cx]srf|captcha|sid"
    r"|credential|voucher|coupon|challenge|session( id| key)?$|remember me"
    r"|(api|access|secret|private|signing|encryption|aes|licen[cs]e|auth|reset|recovery|activation"
    r"|verification|confirmation|invit(e|ation)|security|login|backup|sms|mfa|time) (key|code|link)"
    r"|(generate|new|create|random) key|key bytes|oauth state)s?\b"
)
_ABOUT = re.compile(r"\b(length|size|count|index|delay|timeout|ttl|millis|ms|jitter|expiry)$")


@lru_cache(maxsize=4096)
def names_a_secret(name: str) -> bool:
    spaced = " ".join(words(name))
    return bool(_SECRET.search(spaced)) and not _ABOUT.search(spaced)


def check_name(machine: Machine, name: str, value: Value, at: Node) -> None:
    """A map or an object has other things in it, each with a name of its own."""
    is_one = (value.taints or value.refs) and names_a_secret(name)
    if is_one and not (value.type.endswith("Map") or machine.class_of(value)):
        check(machine, f"`{name}`", value, at)


def check(machine: Machine, what: str, value: Value, at: Node) -> None:
    """The generator is what must change, so the finding stands there."""
    message = f"This number can be predicted, and {what} is made from it."
    for taint in machine.whole(value).taints:
        if RANDOM in taint.threats and machine.state.reached:
            flow = (*taint.trail, machine.step(at, f"becomes {what}"))
            machine.hits.append(Hit(RANDOM, flow[0].place, message, flow=flow))
