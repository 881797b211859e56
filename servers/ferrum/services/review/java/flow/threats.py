"""The harm that a value can do, named by the rule that reports it, and the characters it takes."""

from collections.abc import Callable
from functools import lru_cache

import regex

Threats = frozenset[str]

SQL, COMMAND, PATH = "sql-injection", "command-injection", "path-traversal"
LDAP, XPATH, XSS = "ldap-injection", "xpath-injection", "cross-site-scripting"
SSRF, REDIRECT = "request-forgery", "open-redirect"
CODE, JNDI, REFLECTION = "expression-injection", "jndi-injection", "unsafe-reflection"
XXE, DESERIALIZATION, RANDOM = "xxe", "unsafe-deserialization", "weak-random"

ATTRIBUTE, OPERAND = "can leave an attribute", "can be more than one operand"
"""No rule reports these. They bring back a threat where its usual escaping isn't enough."""

NONE: Threats = frozenset()
OF_URLS = frozenset({SSRF, REDIRECT})
OF_DOCUMENTS = frozenset({XXE, DESERIALIZATION})
OF_PAGES, OF_XPATH = frozenset({XSS, ATTRIBUTE}), frozenset({XPATH, OPERAND})
OF_INPUT = frozenset({SQL, COMMAND, PATH, LDAP, CODE, JNDI, REFLECTION}).union(
    OF_URLS, OF_DOCUMENTS, OF_PAGES, OF_XPATH
)

_NEEDS = {
    SQL: "'\";(",
    COMMAND: ";|&$`\n",
    PATH: "/",
    LDAP: "(*",
    XPATH: "'\"[",
    OPERAND: "=|",
    XSS: "<",
    ATTRIBUTE: '"',
    SSRF: ".",
    REDIRECT: ".",
    CODE: "(",
    JNDI: ":",
    REFLECTION: ".",
}
"""Text that has none of a threat's characters can't carry it."""
_TELLING = {"<": XSS, '"': ATTRIBUTE, "(": LDAP, "'": XPATH, "/": PATH}
"""Code that takes care of one of these is taken for an escaper, and to handle the rest."""
_TOKEN = regex.compile(
    r"(?P<atom>\[\^?\]?(?:\\.|\[(?:\\.|[^\]])*\]|[^\]])*\]|\\[pP]\{\w+\}|\\[^AZzbB]|[^\\()|^$*+?{])"
    r"|\(\?[a-z]*[:)]|\\.|\{[\d,]+\}|.",
    regex.DOTALL,
)
_FIXED_HOST = regex.compile(r"\^?https?\??://(?:[\w()|-]|\\\.)+(?:/|\(/|\$|\Z)")
_MAX_PATTERN = 300


def ended_by_escaping(character: object) -> Threats:
    return frozenset({_TELLING[character]} if character in _TELLING else ())


@lru_cache(maxsize=256)
def ended_by_matching(pattern: str) -> Threats:
    """For text that the whole of `pattern` has matched."""
    if len(pattern) > _MAX_PATTERN or any(sign in pattern for sign in ("(?=", "(?!", "(?<")):
        return NONE
    atoms = [found["atom"] for found in _TOKEN.finditer(pattern) if found["atom"]]

    def is_absent(character: str) -> bool:
        return not any(_matches(atom, character, True) for atom in atoms)

    ended = _without(is_absent) | ({PATH} if is_absent(".") else NONE)
    return ended | OF_URLS if _FIXED_HOST.match(pattern) else ended


@lru_cache(maxsize=256)
def ended_by_removing(pattern: str) -> Threats:
    """For text in which `pattern` is found nowhere, or has been replaced everywhere."""
    choices = pattern.removeprefix(".*").removesuffix(".*")[:_MAX_PATTERN]
    atoms, choice = list[str](), list[str]()
    for found in (*_TOKEN.finditer(choices), None):
        if found is None or found[0] == "|":
            atoms += choice if len(choice) == 1 else []
            choice = []
        elif found["atom"]:
            choice.append(found["atom"])
    return _without(lambda character: any(_matches(atom, character, False) for atom in atoms))


def _without(is_absent: Callable[[str], bool]) -> Threats:
    return frozenset(threat for threat, needs in _NEEDS.items() if all(map(is_absent, needs)))


def _matches(atom: str, character: str, if_unknown: bool) -> bool:
    try:
        return bool(regex.fullmatch(atom, character, regex.V1 if "&&" in atom else regex.V0))
    except regex.error:
        return if_unknown
