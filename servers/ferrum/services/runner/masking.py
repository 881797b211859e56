"""Output without what differs between two honest runs: durations, temporary paths, addresses."""

import re
import tempfile
from collections.abc import Iterable
from functools import cache

from ferrum.services.runner.sandboxes.mounts import PRIVATE

_NUMBER = r"\d{1,20}(?:[.,]\d{1,20})?"
_UNIT = r"(?:[nuµμm]?s|(?:milli|micro|nano)?sec(?:ond)?s?)"
_DURATION = re.compile(
    rf"(?<![\w.])(?:\d+h ?)?(?:\d+m(?:in)? ?)?{_NUMBER} ?{_UNIT}\b"
    r"(?: \(\d+:\d\d:\d\d\))?"  # as pytest adds past a minute
    r"|\b(?i:duration(?:_ms)?|elapsed)[:=]?[ \t]\d{1,20}\.\d+\b"
    r"|(?m:^real [\d.]+\nuser [\d.]+\nsys [\d.]+$)"
)
# As Python shows an object, and a mock.
_ADDRESS = re.compile(r"(?<= at )0x[0-9a-f]{8,16}(?=[>;,])|(?<= id=')\d{10,20}(?='>)")
_PATH_END = r"[^\s'\"():,;=<>\[\]]*"


def masked(output: str, trees: Iterable[str]) -> str:
    """`trees` are the paths at which the job's files were, which may be temporary themselves."""
    for tree in sorted(filter(None, trees), key=len, reverse=True):
        output = re.sub(rf"{re.escape(tree)}(?![\w.-])", "<workspace>", output)
    output = _ADDRESS.sub("<address>", output)
    output = _DURATION.sub("<duration>", _temporary_paths().sub("<temporary>", output))
    if "<duration>" not in output:
        return output
    # Test runners pad a line that holds a duration to a fixed width.
    return "\n".join(
        re.sub(r"([=_ -])\1+", r"\1", line) if "<duration>" in line else line
        for line in output.split("\n")
    )


@cache
def _temporary_paths() -> re.Pattern[str]:
    folders = {"/tmp", "/private/tmp", "/private/var/folders", "/dev/shm", tempfile.gettempdir()}
    folders.add(str(PRIVATE / "home"))
    return re.compile(rf"(?<![\w.>-])(?:{'|'.join(map(re.escape, folders))})/{_PATH_END}")
