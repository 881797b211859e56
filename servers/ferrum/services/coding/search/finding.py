"""grep and glob."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager

from ferrum.api.coding.v1.coding_pb2 import (
    GlobRequest,
    GlobResponse,
    GrepRequest,
    GrepResponse,
    Match,
)
from ferrum.client.errors import DeadlineExceededError, InvalidArgumentError, LimitExceededError
from ferrum.core.text import printable
from ferrum.engines.globs import POSIX_CLASSES, compile_glob
from ferrum.services.coding import files
from ferrum.services.coding.paging import LARGE_PAGE_BYTES, page_bytes, page_of_items
from ferrum.services.coding.paths import Place, Reach, missing
from ferrum.services.coding.search.pool import ScannerPool
from ferrum.services.coding.search.scanner import Found
from ferrum.services.coding.search.walking import Walk

TIME_LIMIT_SECONDS = 30.0
DEFAULT_MATCHES = 200
DEFAULT_PATHS = 1000
MAX_OFFSET = 100_000
_MATCH_BYTES = 40
_WILDCARD = re.compile(r"[*?\[{\\]")

# Models write `*.py,*.pyi` for `*.{py,pyi}`.
_BETWEEN_GLOBS = re.compile(r", ?(?=\*)(?![^{]*\})")


async def grep(request: GrepRequest, reach: Reach) -> GrepResponse:
    offset = request.offset or 1
    if offset > MAX_OFFSET:
        raise LimitExceededError(
            f"grep pages through {MAX_OFFSET:,} matches; narrow the search", field="offset"
        )
    if "\n" in request.pattern:
        raise InvalidArgumentError(
            "`pattern` has a line break, but each line is matched alone; search for one of them",
            field="pattern",
        )
    limit = min(request.limit or DEFAULT_MATCHES, LARGE_PAGE_BYTES // _MATCH_BYTES)
    place = reach.locate(request.path)
    # One match more than the page holds shows whether there is another page.
    folder, found = await _search(request, place, reach, wanted=offset + limit)
    prefix = _prefix(folder)
    page, next_offset = page_of_items(
        found,
        offset=offset,
        limit=limit,
        size=page_bytes(request.limit),
        weigh=lambda match: len(os.fsencode(f"{prefix}{match}")) + _MATCH_BYTES,
    )
    matches = [
        Match(path=prefix + printable(path), line=line, text=text, before=before, after=after)
        for path, line, text, before, after in page
    ]
    return GrepResponse(matches=matches, truncated=next_offset is not None, next_offset=next_offset)


async def glob(request: GlobRequest, reach: Reach) -> GlobResponse:
    if request.path and not os.path.isdir((named := reach.locate(request.path)).path):
        if os.path.lexists(named.path):
            raise InvalidArgumentError(
                f"`path` must be a folder, and {named.name} is a file", field="path"
            )
        raise missing(named.name)
    # The folders before the first wildcard are a path like any other.
    split = _WILDCARD.split(request.pattern)[0].rfind("/") + 1
    start = reach.locate(os.path.join(request.path, request.pattern[:split]))
    pattern = request.pattern[split:]
    if not pattern or pattern.endswith("/"):
        pattern += "**"
    matches = compile_glob(pattern)
    walk = Walk(
        start.path,
        reach,
        include_ignored=request.include_ignored,
        include_links=True,
        max_depth=None if "**" in pattern else pattern.count("/") + 1,
    )
    async with _time_limit("narrow `path`"):
        found = [path async for batch in walk.batches() for path in batch if matches(path)]
    prefix = _prefix(start)
    page, next_offset = page_of_items(
        found,
        offset=request.offset or 1,
        limit=request.limit or DEFAULT_PATHS,
        size=page_bytes(request.limit),
        weigh=lambda path: len(os.fsencode(prefix + path)) + len('"",'),
    )
    return GlobResponse(
        paths=[prefix + printable(path) for path in page],
        truncated=next_offset is not None,
        next_offset=next_offset,
        total=len(found),
    )


async def _search(
    request: GrepRequest, place: Place, reach: Reach, wanted: int
) -> tuple[Place, list[Found]]:
    """The first matches, and the folder that their paths start from."""
    folder = place
    if not os.path.isdir(place.path):
        files.require_text(place)
        folder = Place(place.path.parent, place.workspace)
    query = {
        "pattern": re.escape(request.pattern) if request.literal else _expression(request.pattern),
        "flags": re.IGNORECASE if request.ignore_case else 0,
        "context": request.context,
        "folder": str(folder.path),
        "wanted": wanted,
        "lifetime": TIME_LIMIT_SECONDS + 5,
    }
    remedy = "narrow `path` or `glob`, or avoid nested repeats such as (a+)+"
    async with aclosing(ScannerPool(query)) as pool, _time_limit(remedy):
        if folder is place:
            selected = _selection(request.glob, _prefix(folder))
            async for batch in Walk(folder.path, reach, request.include_ignored).batches():
                if paths := list(filter(selected, batch)):
                    await pool.submit(paths)
                if len(pool.found) >= wanted:
                    break
        else:
            await pool.submit([place.path.name])
        await pool.finish(wanted)
    return folder, pool.found


def _expression(pattern: str) -> str:
    """The pattern with grep's `[[:alpha:]]`, which `re` would silently misread, spelled out."""
    return re.sub(r"(?<=.)\[:(\w+):\]", lambda name: POSIX_CLASSES.get(name[1], name[0]), pattern)


def _selection(glob: str, prefix: str) -> Callable[[str], object] | None:
    """A glob without a slash is about names; with one, about paths from `path` or the workspace."""
    if not glob:
        return None
    negated = glob.startswith("!")
    globs = [_of_paths(one) for one in _BETWEEN_GLOBS.split(glob.removeprefix("!"))]
    matches = compile_glob(f"{{{','.join(globs)}}}" if len(globs) > 1 else globs[0])
    return lambda path: negated != bool(matches(path) or (prefix and matches(prefix + path)))


def _of_paths(glob: str) -> str:
    glob = glob.removeprefix("./").removeprefix("/") if "/" in glob else f"**/{glob}"
    return f"{glob}**" if glob.endswith("/") else glob


def _prefix(folder: Place) -> str:
    return "" if folder.path == folder.workspace else f"{folder.name}/"


@asynccontextmanager
async def _time_limit(remedy: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(TIME_LIMIT_SECONDS):
            yield
    except TimeoutError:
        raise DeadlineExceededError(
            f"the search was stopped after {TIME_LIMIT_SECONDS:g} seconds; {remedy}"
        ) from None
