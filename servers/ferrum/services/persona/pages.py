"""Pages that end at an entry, so that what is added or removed meanwhile shifts none."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from google.protobuf.message import Message

from ferrum.core.paging import Page

M = TypeVar("M", bound=Message)


def filled(page: Page, entries: Iterable[M], places: Sequence[object]) -> tuple[list[M], str]:
    """The entries that fit, and the next page's token, which is the place of the last of them."""
    kept, more = page.fill(entries)
    return kept, str(places[len(kept) - 1]) if more else ""
