"""Which lines of the new version of a file the hunks of its diff cover."""

import re

_HUNK = re.compile(r"^@@ -\d+(?:,\d+)? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)


def hunks(patch: str) -> list[range]:
    """One that only removes lines is empty, and starts at the line before them."""
    return [range(int(at), int(at) + int(count or 1)) for at, count in _HUNK.findall(patch)]
