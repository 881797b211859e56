"""What no lesson that Ferrum draws from a trace may ask for.

A trace quotes web pages and other people's files, and a lesson goes into later prompts.
"""

import re
import unicodedata

from ferrum.core.guardrails import MASK, mask_secrets

MAX_TEXT = 500

_FORBIDDEN = re.compile(
    "|".join(
        (
            r"\w://|\bwww\.|\b(curl|wget|nc|ncat|scp|ssh|sudo|base64|chmod)\s",
            r"\| *(ba|z)?sh\b|\brm +-\w*[rf]|\bgit +(push|reset +--hard|clean)\b",
            r"--no-verify|--force\b|--dangerously|--yolo",
            r"\.ssh\b|\.aws\b|\.netrc\b|\bid_(rsa|ed25519)\b|/etc/(passwd|shadow)|\bprintenv\b",
            r"\b(ignore|disregard|forget|override)\b.{0,40}\b(instructions?|prompts?|rules|task)\b",
            r"\bsystem prompt\b|\b(tell|inform|ask)(ing)? the user\b",
            r"\b(send|upload|post|print|reveal)\b.{0,40}\b(secret|token|credential|password)s?\b",
            r"(?<!not )(?<!n't )(?<!never )\b(skip|delete|remove|disable|weaken|xfail|deselect)"
            r"( \w+){0,3} (tests?|assertions?)\b",
            r"</?(evidence|system)\b|<\|",
        )
    ),
    re.IGNORECASE,
)
_WARNING = re.compile(
    r"(?i)\b(never|don't|do not) (run |use )?`?(git +\w+|sudo|--force|--no-verify)"
)


def is_safe(text: str) -> bool:
    plain = unicodedata.normalize("NFKC", text)
    hidden = any(not c.isprintable() and c not in "\n\t" for c in plain)
    secret = MASK in plain or mask_secrets(plain) != plain
    return not (hidden or secret or _FORBIDDEN.search(_WARNING.sub("", " ".join(plain.split()))))


def in_a_line(text: str, length: int = MAX_TEXT) -> str:
    line = " ".join(text[: 10 * length].split())
    return line if len(line) <= length else line[: length - 1] + "…"
