"""Text as the terms of the lexical index. Queries go the same way, so they have no syntax."""

import re
import unicodedata
from functools import lru_cache

import tantivy

# Scripts that put no spaces between words, or that glue endings to them.
_UNSPACED = re.compile(
    "[\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U0002ffff"  # Chinese and Japanese
    "\u1100-\u11ff\u3130-\u318f\uac00-\ud7af"  # Korean
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]+"  # Thai, Lao, Burmese and Khmer
)
_ACCENTS = re.compile("[\u0300-\u036f]")
_CYRILLIC = re.compile("[\u0400-\u04ff]{5,}")
_IDENTIFIER = re.compile(
    r"\b(?=\w{0,64}?(?:[^\W_]_+[^\W_]|[a-z0-9][A-Z]|[A-Z]{2}[a-z]))\w{3,128}\b"
)
_PART = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[^\W_A-Z]+")
_HASH = re.compile(r"\b[0-9a-fA-F]{7,128}\b")
_SHORT_HASH = 7
_STEM = 4
_MAX_TERM_BYTES = 200
_MAX_QUERY_TERMS = 100
_REMEMBERED_WORDS = 100_000

# Words that carry a question's grammar and not its subject.
_STOP_WORDS = """
a about after again all also am an and any are as at be because been before being both but by can
could d did do does doing don during each for from had has have having he her here hers herself him
himself his how i if in into is it its itself just ll m me more most my myself no nor not of off on
once only or other our ours out over own re s same she should so some such t than that the their
theirs them themselves then there these they this those through to too under until up ve very was we
were what when where which while who whom whose why will with would you your yours yourself
"""


class Texts:
    """Remembers the terms of each word, which makes a large load several times quicker."""

    def __init__(self) -> None:
        analyzer = _analyzer()
        self._of_word = lru_cache(_REMEMBERED_WORDS)(
            lambda word: " ".join(analyzer.analyze(_spelled_out(word)))
        )

    def terms(self, text: str) -> str:
        """With spaces between them."""
        return " ".join(map(self._of_word, text.split()))


class Queries:
    """Not for two threads at once."""

    def __init__(self) -> None:
        self._all_words, self._subject_words = _analyzer(), _analyzer(_STOP_WORDS.split())

    def terms(self, query: str) -> list[str]:
        text = _spelled_out(query)
        terms = self._subject_words.analyze(text) or self._all_words.analyze(text)
        return list(dict.fromkeys(terms))[:_MAX_QUERY_TERMS]

    def names(self, query: str) -> list[str]:
        """The terms that stand for whole identifiers and hashes."""
        wholes = [_with_parts(name).split()[-1] for name in _IDENTIFIER.finditer(query)]
        hashes = [_with_short_hash(word) for word in _HASH.finditer(query) if not word[0].isalpha()]
        return self._all_words.analyze(" ".join([*wholes, *hashes]))[:_MAX_QUERY_TERMS]


def _analyzer(stop_words: list[str] | None = None) -> tantivy.TextAnalyzer:
    # C++ and C# are words of their own.
    builder = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.regex(r"[\p{L}\p{N}\p{M}]+(?:\+\+|#)?"))
    steps = [tantivy.Filter.remove_long(_MAX_TERM_BYTES), tantivy.Filter.lowercase()]
    steps += [tantivy.Filter.custom_stopword(stop_words)] if stop_words else []
    for step in (*steps, tantivy.Filter.ascii_fold(), tantivy.Filter.stemmer("english")):
        builder = builder.filter(step)
    return builder.build()


def _spelled_out(text: str) -> str:
    """The text with what the analyzer can't find in it: parts of names, short hashes, bigrams."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))
        text = _UNSPACED.sub(_grams, text)
        # Slavic words change their endings, and an English stemmer leaves those alone.
        text = _CYRILLIC.sub(lambda word: f"{word[0]} {word[0][:_STEM]}", text)
    text = _HASH.sub(_with_short_hash, text)
    return _IDENTIFIER.sub(_with_parts, text)


def _grams(run: re.Match[str]) -> str:
    letters = run[0]
    return f" {' '.join([*letters, *map(str.__add__, letters, letters[1:])])} "


def _with_short_hash(word: re.Match[str]) -> str:
    text = word[0].lower()
    is_long_hash = len(text) > _SHORT_HASH and not (text.isdigit() or text.isalpha())
    return f"{text} {text[:_SHORT_HASH]}" if is_long_hash else word[0]


def _with_parts(name: re.Match[str]) -> str:
    """`parseISODate` and `parse_iso_date` have the same terms: the three parts, and the whole."""
    parts = _PART.findall(name[0])
    return " ".join([*parts, "".join(parts)]) if len(parts) > 1 else name[0]
