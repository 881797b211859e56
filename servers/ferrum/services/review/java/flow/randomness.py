"""Predictable numbers matter only where they become something secret, which its name tells."""

import re
from functools import lru_cache

from tree_sitter import Node

from ferrum.services.review.engine.findings import Hit, place_of
from ferrum.services.review.java.flow.classes import Method
from ferrum.services.review.java.flow.machine import Machine
from ferrum.services.review.java.flow.threats import RANDOM
from ferrum.services.review.java.flow.values import Value
from ferrum.services.review.java.syntax import name_of, part, type_name, words

_SECRET = re.compile(
    r"\b(token|pass(word|wd|code|phrase)|pwd|secret|salt|nonce|otp|pin|iv|[cx]srf|captcha|sid"
    r"|credential|voucher|coupon|challenge|session( id| key)?$|remember me"
    r"|(api|access|secret|private|signing|encryption|aes|licen[cs]e|auth|reset|recovery|activation"
    r"|verification|confirmation|invit(e|ation)|security|login|backup|unlock|sms|mfa|time)"
    r" (key|code|link)"
    r"|(generate|new|create|random) key|key bytes|oauth state)s?\b"
)
_SAYS_LITTLE = re.compile(r"(next|generate|create|new|issue|get|make|mint|random)(Code|Value|For)?")
_ABOUT = re.compile(r"\b(length|size|count|index|delay|timeout|ttl|millis|ms|jitter|expiry)$")


@lru_cache(maxsize=4096)
def names_a_secret(name: str) -> bool:
    spaced = " ".join(words(name))
    return bool(_SECRET.search(spaced)) and not _ABOUT.search(spaced)


def name_of_result(method: Method) -> str:
    """`Tokens.next` gives a token."""
    name = name_of(method.node)
    is_text = type_name(part(method.node, "type")) in ("String", "byte[]", "char[]")
    return f"{method.owner.name}.{name}" if is_text and _SAYS_LITTLE.fullmatch(name) else name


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


def check_generator(machine: Machine, what: str, at: Node) -> None:
    """For a predictable one that is handed to code which makes secrets with it."""
    message = f"This generator's numbers can be predicted, and {what} is made from them."
    if machine.state.reached:
        machine.hits.append(Hit(RANDOM, place_of(machine.unit, at), message))
