"""list_dir."""

import os
import stat

from ferrum.api.coding.v1.coding_pb2 import Entry, EntryKind, ListDirRequest, ListDirResponse
from ferrum.client.errors import InvalidArgumentError
from ferrum.core.text import printable
from ferrum.services.coding.paging import page_bytes, page_of_items
from ferrum.services.coding.paths import Reach, explaining

DEFAULT_ENTRIES = 500
_ENTRY_BYTES = 45
_KINDS = {
    stat.S_IFREG: EntryKind.ENTRY_KIND_FILE,
    stat.S_IFDIR: EntryKind.ENTRY_KIND_DIRECTORY,
    stat.S_IFLNK: EntryKind.ENTRY_KIND_SYMLINK,
}


def list_dir(request: ListDirRequest, reach: Reach) -> ListDirResponse:
    place = reach.locate(request.path)
    if os.path.isfile(place.path):
        raise InvalidArgumentError(
            f"{place.name} is a file, not a folder; read_file shows its text", field="path"
        )
    with explaining(place):
        names = sorted(os.listdir(place.path))
    if reach.home.parent == place.path and reach.home.name in names:
        names.remove(reach.home.name)
    page, next_offset = page_of_items(
        names,
        offset=request.offset or 1,
        limit=request.limit or DEFAULT_ENTRIES,
        size=page_bytes(request.limit),
        weigh=lambda name: len(os.fsencode(name)) + _ENTRY_BYTES,
    )
    return ListDirResponse(
        entries=[_entry(os.path.join(place.path, name)) for name in page],
        truncated=next_offset is not None,
        next_offset=next_offset,
        total=len(names),
    )


def _entry(path: str) -> Entry:
    name = printable(os.path.basename(path))
    try:
        status = os.lstat(path)
    except OSError:  # removed since, or in a folder that can be listed but not entered
        return Entry(name=name, kind=EntryKind.ENTRY_KIND_OTHER)
    return Entry(
        name=name,
        kind=_KINDS.get(stat.S_IFMT(status.st_mode), EntryKind.ENTRY_KIND_OTHER),
        size=status.st_size if stat.S_ISREG(status.st_mode) else None,
    )
