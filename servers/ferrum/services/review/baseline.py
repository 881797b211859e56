"""A file of findings that are known, so that only new ones are reported."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ferrum.api.review.v1 import review_pb2 as pb
from ferrum.client import InvalidArgumentError, PermissionDeniedError, PreconditionError
from ferrum.core.text import read_document

FILE_NAME = ".ferrum-baseline.json"

_VERSION, _MAX_MIB = 1, 32


class Entry(NamedTuple):
    path: str
    rule: str
    fingerprint: str


def read(folder: Path, name: str) -> list[Entry]:
    """From the file that `name` gives, or else from the usual one if it is there."""
    file = _inside(folder, name or FILE_NAME)
    if not (name or file.exists()):
        return []
    try:
        saved = json.loads(read_document(file, _MAX_MIB))
        if saved["version"] > _VERSION:
            raise PreconditionError(f"{file} was written by a newer Ferrum; upgrade to read it")
        return [Entry(*(str(one[key]) for key in Entry._fields)) for one in saved["findings"]]
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        cause = f"line {error.lineno} is no JSON" if isinstance(error, json.JSONDecodeError) else ""
        raise InvalidArgumentError(
            f"{file} is no baseline: {cause or 'it needs `version` and `findings`'}; "
            "mend it, or delete it and run `ferrum review --write-baseline`",
            field="baseline",
        ) from None


def outside(folder: Path, file: Path, reviewed: Sequence[Path]) -> list[Entry]:
    """What a review of only some paths must leave in the file."""
    entries = read(folder, str(file)) if _inside(folder, str(file)).exists() else []
    return [one for one in entries if not any(map((folder / one.path).is_relative_to, reviewed))]


def document(findings: Iterable[pb.Finding], kept: Iterable[Entry] = ()) -> str:
    """One finding to a line, without line numbers, so that it merges well and seldom changes."""
    entries = {*kept, *(Entry(one.path, one.rule, one.fingerprint) for one in findings)}
    lines = (json.dumps(entry._asdict(), ensure_ascii=False) for entry in sorted(entries))
    listed = ",".join(f"\n  {line}" for line in lines)
    return f'{{"version": {_VERSION}, "findings": [{listed}\n]}}\n'


def _inside(folder: Path, name: str) -> Path:
    if not (file := Path(os.path.realpath(folder / name))).is_relative_to(folder):
        raise PermissionDeniedError(
            f"the baseline {name} is outside {folder}; name a file in it", field="baseline"
        )
    return file
