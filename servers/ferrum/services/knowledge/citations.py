"""Whether passages bear out a model's sentences, as far as their words can tell."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

MIN_SHARE = 0.6
"""Of a sentence's telling words, the share that its passages must have."""

_NUMBERED = r"\[(?:[Pp]assage )?\d{1,4}(?:, ?\d{1,4})*\]"
# Joined to a word, as in argv[1], it is a citation only at the end of a sentence.
_MARK = rf"(?:[ \t]*(?<![\w\]])(?:{_NUMBERED})+|(?:{_NUMBERED})+(?=\.(?:\s|\Z)|\Z))"
_MARKS = re.compile(rf"(`[^`\n]*`)|{_MARK}")
_END = re.compile(
    rf"(?<!\b[A-Za-z])(?<!\bMr)(?<!\bDr)[.!?][\"')]*(?:{_MARK})*\.?(?=\s+[^a-z\s]|\s*\Z)"
    rf"|[\u3002\uff01\uff1f](?:{_MARK})*|\n"
)
_LIST_MARK = re.compile(r"^[ \t]*(\d{1,2}[.)]|[-*])[ \t]+", re.MULTILINE)
_NAME = re.compile(r"(?<=[^\s:] )[A-Z]\w+")
_NUMBER = re.compile(r"\d+(?:\.\d+)*")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3})")
_WORD = re.compile(r"[\u2e80-\ud7ff]|[^\W\d_\u2e80-\ud7ff]+")
_NEGATION = re.compile(r"\b(not?|never|none|nothing|neither|nor|cannot|without)\b|n['\u2019]t\b")
_FILLER = re.compile(
    "an?|the|and|or|but|if|so|as|of|to|in|on|at|by|for|from|with|about|is|are|was|were|be|been|has"
    "|have|had|do|does|did|can|could|will|would|should|may|must|it|its|this|that|these|those|there"
    "|they|their|you|your|we|i|s|t|which|what|when|where|who|how|also|then|yes|no|according"
    "|passages?|answer|states?|says?"
)
_STEM_LENGTH = 5


@dataclass(frozen=True)
class Claim:
    sentence: str
    """Without its citation marks."""
    evidence: list[int]
    """The indexes of the passages that bear it out; empty if none does."""


def check(reply: str, passages: Sequence[str]) -> list[Claim]:
    """Judge each sentence. A missing or wrong citation is mended if one passage bears it out."""
    claims = []
    for marked in _sentences(reply):
        sentence = _MARKS.sub(lambda found: found[1] or "", marked).strip()
        marks = "".join(found[0] for found in _MARKS.finditer(marked) if not found[1])
        numbers = dict.fromkeys(int(number) - 1 for number in re.findall(r"\d+", marks))
        if _terms(sentence):
            cited = [index for index in numbers if 0 <= index < len(passages)]
            claims.append(Claim(sentence, _evidence(sentence, cited, passages)))
    return claims


def _sentences(reply: str) -> Iterator[str]:
    reply, start = _LIST_MARK.sub("", reply), 0
    for found in _END.finditer(reply):
        yield reply[start : found.end()]
        start = found.end()
    yield reply[start:]


def _evidence(sentence: str, cited: list[int], passages: Sequence[str]) -> list[int]:
    def share(indexes: Iterable[int]) -> float:
        return _share(sentence, "\n".join(passages[index] for index in indexes))

    if (whole := share(cited)) >= MIN_SHARE:
        for index in reversed(cited):  # one that adds nothing is no evidence
            if share(rest := [other for other in cited if other != index]) == whole:
                cited = rest
        return cited
    best = max(range(len(passages)), key=lambda index: share([index]))
    return [best] if share([best]) >= MIN_SHARE else []


def _share(sentence: str, text: str) -> float:
    """Nothing, if the sentence has a number, a name or a denial that the text lacks."""
    present = _terms(text)
    if not present >= _numbers(sentence) | _terms(" ".join(_NAME.findall(sentence))):
        return 0
    if _NEGATION.search(sentence.lower()) and not _NEGATION.search(text.lower()):
        return 0
    terms = _terms(sentence)
    return len(terms & present) / len(terms)


def _numbers(text: str) -> set[str]:
    return set(_NUMBER.findall(_THOUSANDS.sub("", text)))


def _terms(text: str) -> set[str]:
    letters = unicodedata.normalize("NFKD", text.casefold())
    words = _WORD.findall("".join(one for one in letters if not unicodedata.combining(one)))
    telling = (word for word in words if not _FILLER.fullmatch(word))
    stems = {re.sub(r"(?<=...)(ing|ed|es|e|s)$", "", word)[:_STEM_LENGTH] for word in telling}
    return stems | _numbers(text)
