"""Following `next_page_token`, or telling the user how to."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Protocol, TypeVar, cast

from ferrum.cli.common.output import say

_PAGE_SIZE = 200


class _Page(Protocol):
    next_page_token: str


P = TypeVar("P", bound=_Page)


async def pages(
    call: Callable[..., Awaitable[P]], page_token: str = "", **arguments: object
) -> AsyncIterator[P]:
    while True:
        page = await call(page_token=page_token, **arguments)
        page_token = page.next_page_token
        yield page
        if not page_token:
            return


async def gathered(
    call: Callable[..., Awaitable[P]],
    limit: int | None = None,
    page_token: str = "",
    **arguments: object,
) -> P:
    """One response with all of a listing's entries, or the first `limit`.

    The entries are the response's first field. A server may cut a page short, so any `limit` can
    take several.
    """
    size = min(limit or _PAGE_SIZE, _PAGE_SIZE)
    whole: Any = await call(limit=size, page_token=page_token, **arguments)
    field = whole.DESCRIPTOR.fields[0].name
    entries = getattr(whole, field)
    while whole.next_page_token and (limit is None or len(entries) < limit):
        size = min(size, limit - len(entries)) if limit else size
        page = await call(limit=size, page_token=whole.next_page_token, **arguments)
        entries.extend(getattr(page, field))
        whole.next_page_token = page.next_page_token
    return cast(P, whole)


def say_more(page: _Page) -> None:
    if page.next_page_token:
        say([f"For more, add --page-token {page.next_page_token}"], err=True)
