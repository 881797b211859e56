"""What looks like a credential, by its shape or by its file's name, and text without any."""

import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

_KEY_EDGE = r"[A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----"
# The key follows at once, or after headers, or with the quotes of mail or code before each line.
PRIVATE_KEY = re.compile(
    rf"-----BEGIN {_KEY_EDGE}"
    r"(?:(?:\s|\\n)+[\w+/:-]{9,}|(?:(?!-----)[\s\S]){0,500}?[A-Za-z0-9+/]{60})"
)
_SHAPES = {
    "a private key": PRIVATE_KEY.pattern,
    "an Anthropic key": r"sk-ant-[\w-]{30,}",
    "an OpenAI key": r"sk-(?:(?:proj|svcacct|admin)-[\w-]{40,}|[A-Za-z0-9]{32,})",
    "an AWS key": r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    "a GitHub token": r"gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{50,}",
    "a GitLab token": r"glpat-[\w-]{20,}",
    "a Google key": r"AIza[\w-]{35}",
    "a Hugging Face token": r"hf_[A-Za-z0-9]{34,}",
    "an npm token": r"npm_[A-Za-z0-9]{36,}",
    "a PyPI token": r"pypi-AgE[\w-]{50,}",
    "a Slack token": r"xox[abprs]-[0-9]{6,}-[\w-]{10,}",
    "a Stripe key": r"[sr]k_live_[A-Za-z0-9]{20,}",
}
_PATTERNS = {
    kind: re.compile(rf"(?<![A-Za-z0-9])(?:{shape})", re.ASCII) for kind, shape in _SHAPES.items()
}
_PLACEHOLDER = re.compile(r"EXAMPLE|[xX]{8}|0{8}")
_SECRET_FILE = re.compile(
    r"\.env(\.(?!example|sample|template|dist|defaults)\w+)*|id_(rsa|dsa|ecdsa|ed25519)"
    r"|[._]netrc|\.pypirc|\.git-credentials|\.credentials\.json|.*\.(p12|pfx|keystore)",
    re.IGNORECASE,
)

MASK = "[secret]"

# A false alarm refuses a commit but only blurs a record, so what follows is for masking alone.
_KEY_BLOCK = re.compile(
    rf"-----BEGIN {_KEY_EDGE}(?>(?!-----).){{0,20000}}+-----END {_KEY_EDGE}", re.S
)
_KEY_LINES = re.compile(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{40,}=*")
_LIKELY_SHAPES = (
    *_SHAPES.values(),
    r"eyJ[\w-]{8,4000}+\.[\w-]{8,}(?:\.[\w-]*)?",
    r"sk-(?=[\w-]{0,40}\d)[\w-]{20,}",
    r"[sr]k_test_\w{20,}|(?:gsk|whsec)_\w{30,}|xai-\w{30,}|ya29\.[\w-]{30,}",
    r"hooks\.slack\.com/services/[\w/]{20,}",
)
# In JSON, the `n` of an escaped line end may come just before.
_LIKELY = re.compile(rf"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))(?:{'|'.join(_LIKELY_SHAPES)})", re.ASCII)
_QUOTE = r"""(?>\\?["'])?"""
_WORD = r"""[^\s"'`\\]"""
_CREDENTIALS = [
    (cue, re.compile(rf"(?P<before>{before})(?![$<\[{{])(?:{secret})", re.IGNORECASE))
    for cue, before, secret in (
        ("://", r"://[^\s/:@]{0,100}:", r"""[^\s/"'\\]{1,200}(?=@)"""),
        ("://", "://", r"[\w-]{20,200}(?=@)"),
        (
            "authorization",
            rf"authorization{_QUOTE}[ \t]*+[:=][ \t]*+{_QUOTE}+(?>(?:bearer|basic|token) +)?+",
            rf"{_WORD}{{4,}}",
        ),
        ("bearer", r"\bbearer +", r"(?=[\w.~+/-]{0,40}\d)[\w.~+/=-]{12,}"),
        ("cookie:", r"cookie: *+", r"""[\w.-]{1,100}=[^\r\n"'\\]+"""),
        ("curl", r"\bcurl\b[^\n]{0,300}? (?:-u|--user) *[\"']?[^\s:]{0,100}:", f"{_WORD}+"),
        ("--", r"--(?:password|token|secret|api-key) +[\"']?+", rf"(?![A-Z_]+\b|-){_WORD}{{6,}}"),
    )
]
_PASSWORD = r"(?i:passw(?:or)?d|passphrase|[_-]pass|_pwd)"
_SECRET_NAME = (
    rf"(?:{_PASSWORD}|_KEY|(?i:token|secret|credentials?|secret_key_base"
    r"|(?:api|access|account|auth|encryption|private|secret|signing)[_-]?key))"
)
_IS_SECRET_NAME = re.compile(rf"(?:{_SECRET_NAME}|(?i:authorization|cookie))$")
_ASSIGNMENT = re.compile(
    rf"(?P<name>{_SECRET_NAME}){_QUOTE}\]?"
    rf"(?P<sign>[ \t]{{0,40}}(?:=>|:=|=(?!=)|:(?!:))[ \t]{{0,40}})"
    r"""(?:(?P<quote>\\?["'])(?P<quoted>[^\r\n]{1,4000}?)(?P=quote)|(?:\\?["'])?"""
    rf"(?P<bare>{_WORD}{{1,4000}}))"
)
_ASSIGNMENT_CUES = ("pass", "_pwd", "key", "token", "secret", "credential")
_NO_LITERAL = re.compile(r"""["']|\\["']|\$[\w({]|[{<%]|\[secret\]""")
_CODE = re.compile(
    r"(?:[A-Za-z_][\w.]*[(\[].*|[A-Za-z_]+(?:\.[A-Za-z_]+)+|[(\[].*"
    r"|(?i:none|null|nil|true|false|undefined|str|string|bytes|int|bool|await|new))[,;:)\]}]*"
)
_HOMES = re.compile(
    r"(?<![\w.~-])(?:/home/|/Users/|[A-Za-z]:(?:\\{1,2}|/)Users(?:\\{1,2}|/))[\w.@-]+"
)


class Secret(NamedTuple):
    kind: str
    start: int
    end: int


def secrets_in(text: str) -> Iterator[Secret]:
    for kind, pattern in _PATTERNS.items():
        for found in pattern.finditer(text):
            if not _PLACEHOLDER.search(found[0]):
                yield Secret(kind, *found.span())


def mask_secrets(text: str, known: Iterable[str] = ()) -> str:
    """The text without the `known` secrets, and without whatever may well be one."""
    for secret in known:
        text = text.replace(secret, MASK)
    if "PRIVATE KEY" in text:
        text = _KEY_BLOCK.sub(MASK, text)
        # A block that was cut short has only one of its edges.
        if re.search(_KEY_EDGE, text):
            text = _KEY_LINES.sub(MASK, text)
    text = _LIKELY.sub(MASK, text)
    # Looking for a plain word first is many times faster than the patterns are.
    lower = text.lower()
    for cue, pattern in _CREDENTIALS:
        if cue in lower:
            text = pattern.sub(rf"\g<before>{MASK}", text)
    if any(cue in lower for cue in _ASSIGNMENT_CUES):
        text = _mask_assignments(text)
    return text


def redact(text: str, *, home: str = "", known: Iterable[str] = ()) -> str:
    """As `mask_secrets`, and with `~` for `home` and for any home folder in the usual places."""
    text = mask_secrets(text, known)
    if (home := home.rstrip("/\\")) and home in text:
        text = re.sub(rf"(?<![\w.~-]){re.escape(home)}(?![\w-]|\.\w)", "~", text)
    return _HOMES.sub("~", text) if "/home/" in text or "Users" in text else text


def is_secret_name(name: str) -> bool:
    """Whether a variable, a header or a key of this name is likely to hold a credential."""
    return bool(_IS_SECRET_NAME.search(name))


def _mask_assignments(text: str) -> str:
    parts, copied, position = [], 0, 0
    while found := _ASSIGNMENT.search(text, position):
        # What is no secret may hold another assignment, so the search goes on from its start.
        position, end = found.span("quoted" if found["quote"] else "bare")
        if _assigns_a_literal(found):
            parts += [text[copied:position], MASK]
            copied = position = end
    return "".join([*parts, text[copied:]])


def _assigns_a_literal(found: re.Match[str]) -> bool:
    name = found["name"]
    value = found["quoted"] or found["bare"]
    if len(value) < 4 or _NO_LITERAL.match(value):
        return False
    if found["quote"] or (name.isupper() and found["sign"] == "="):
        return True
    word = value.rstrip(",;:)]}")
    if _CODE.fullmatch(value) or found.string.endswith(word, 0, found.end("name")):
        return False
    # People choose plain words as passwords, while a plain word given as a token is a variable.
    return bool(re.fullmatch(_PASSWORD, name) or not re.fullmatch("[A-Za-z_]{1,15}", word))


def is_secret_file(path: str) -> bool:
    return bool(_SECRET_FILE.fullmatch(PurePosixPath(path).name))
