"""The languages that a review knows."""

from ferrum.services.review.engine.language import Language
from ferrum.services.review.java import JAVA

LANGUAGES = (JAVA,)
SUFFIXES = [suffix for language in LANGUAGES for suffix in language.suffixes]
RULES = {id: rule for language in LANGUAGES for id, rule in language.rules.items()}


def language_of(path: str) -> Language | None:
    return next((one for one in LANGUAGES if path.lower().endswith(one.suffixes)), None)
