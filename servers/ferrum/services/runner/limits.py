"""A job's ceilings. Each field is the policy's key `max_NAME`."""

from dataclasses import dataclass

KIB, MIB, GIB = 1024, 1024**2, 1024**3


@dataclass(frozen=True, kw_only=True)
class Limits:
    seconds: int = 86400
    memory: int = 8 * GIB
    """Of all its processes together."""
    processes: int = 1024
    file_size: int = 2 * GIB
    disk: int = 10 * GIB
    """All that it writes."""
    output: int = 32 * KIB
    """What is kept of each stream."""
    artifacts: int = 12 * MIB


def readable_size(size: int) -> str:
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size >= unit:
            return f"{size / unit:,.1f}".removesuffix(".0") + f" {name}"
    return f"{size} bytes"
