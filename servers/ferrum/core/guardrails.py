"""What looks like a credential, by its shape or by its file's name."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

_SHAPES = {
    "a private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----(?:\s|\\n)+[\w+/:-]{9,}",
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


class Secret(NamedTuple):
    kind: str
    start: int
    end: int


def secrets_in(text: str) -> Iterator[Secret]:
    for kind, pattern in _PATTERNS.items():
        for found in pattern.finditer(text):
            if not _PLACEHOLDER.search(found[0]):
                yield Secret(kind, *found.span())


def is_secret_file(path: str) -> bool:
    return bool(_SECRET_FILE.fullmatch(PurePosixPath(path).name))
