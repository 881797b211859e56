"""Dates as terms: those that a passage's day has, and those that a query speaks of."""

import re
from collections.abc import Iterator
from datetime import date, timedelta
from functools import lru_cache

_MONTHS = "january february march april may june july august september october november december"
_NUMBERS = {name[:3]: number for number, name in enumerate(_MONTHS.split(), start=1)}
_WHOLE = _MONTHS.replace(" ", "|")
_MONTH = rf"(?P<month>{_WHOLE}|sept|{'|'.join(_NUMBERS)})\b\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?\b"
_YEAR = r"(?P<year>(?:19|20)\d\d)\b"
# From the most to the least exact. What one has matched, the next doesn't see.
_FORMS = [
    re.compile(rf"\b{form}", re.IGNORECASE | re.ASCII)
    for form in (
        rf"{_YEAR}[-/](?P<month>\d\d?)(?:[-/](?P<day>\d\d?))?(?!\d)",
        rf"{_DAY}\s+(?:of\s+)?{_MONTH}(?:,?\s*{_YEAR})?",
        rf"{_MONTH}\s+{_DAY}(?:,?\s*{_YEAR})?",
        rf"{_MONTH},?\s+(?:of\s+)?{_YEAR}",
        # Alone, "may" and "march" are more often verbs.
        rf"(?:in|of|during|since|last|this|early|late|mid)[\s-]+{_MONTH}",
        rf"(?!may|march)(?P<month>{_WHOLE})\b",
        _YEAR,
    )
]
_RELATIVE = re.compile(
    r"\b(?:today|yesterday|(?:this|last)\s+(?:week|month|year))\b", re.IGNORECASE | re.ASCII
)


@lru_cache(maxsize=4096)
def terms_of_day(ordinal: int) -> str:
    day = date.fromordinal(ordinal)
    return " ".join(
        [*_terms(day.year, day.month, day.day), *_terms(0, day.month, day.day), _week(day)]
    )


def terms_in(query: str, today: date) -> list[str]:
    """A date also stands for its month and year, since a day's events are often told later."""
    terms = [t for found in _RELATIVE.findall(query) for t in _relative(found.lower(), today)]
    for form in _FORMS:
        for found in form.finditer(query):
            parts = found.groupdict()
            month = (parts.get("month") or "0").lower()
            number = int(month) if month.isdigit() else _NUMBERS[month[:3]]
            terms += _terms(int(parts.get("year") or 0), number, int(parts.get("day") or 0))
        query = form.sub(" ", query)
    return list(dict.fromkeys(terms))


def _terms(year: int, month: int, day: int) -> Iterator[str]:
    """0 stands for a part that isn't known."""
    if year:
        yield f"{year}"
    if month:
        yield f"{year}-{month}"
    if month and day:
        yield f"{year}-{month}-{day}"


def _week(day: date) -> str:
    return "{}-w{}".format(*day.isocalendar()[:2])


def _relative(words: str, today: date) -> list[str]:
    back = 1 if words.startswith(("last", "yesterday")) else 0
    if words.endswith("day"):
        day = today - timedelta(days=back)
        return [f"{day.year}-{day.month}-{day.day}"]
    if words.endswith("week"):
        return [_week(today - timedelta(weeks=back))]
    if words.endswith("month"):
        day = today.replace(day=1) - timedelta(days=back)
        return [f"{day.year}-{day.month}"]
    return [f"{today.year - back}"]
