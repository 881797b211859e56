"""A file of findings that are known, so that only new ones are reported."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from ferrum.api.review.v1 import review_pb2 as pb
from ferrum.client import InvalidArgumentError, PreconditionError
from ferrum.client.errors import PermissionDeniedError
from ferrum.core.text import read_document

FILE_NAME = ".ferrum-baseline.json"

_VERSION, _MAX_MIB = 1, 32


def read(folder: Path, name: str) -> set[str]:
    """The fingerprints in the file that `name` gives, or else in the usual one if it is there."""
    file = Path(os.path.realpath(folder / (name or FILE_NAME)))
    if not file.is_relative_to(folder):
        raise PermissionDeniedError(f"the baseline {name or FILE_NAME} is outside {folder}")
    if not (name or file.exists()):
        return set()
    try:
        saved = json.loads(read_document(file, _MAX_MIB))
        if saved["version"] > _VERSION:
            raise PreconditionError(f"{file} was written by a newer Ferrum; upgrade to read it")
        return {str(entry["fingerprint"]) for entry in saved["findings"]}
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        cause = f"line {error.lineno} is no JSON" if isinstance(error, json.JSONDecodeError) else ""
        raise InvalidArgumentError(
            f"{file} is no baseline: {cause or 'it needs `version` and `findings`'}; "
            "write it anew with `ferrum review --write-baseline`",
            field="baseline",
        ) from None


def document(findings: Iterable[pb.Finding]) -> str:
    """One finding to a line, without line numbers, so that it merges well and seldom changes."""
    entries = sorted((one.path, one.rule, one.fingerprint) for one in findings)
    lines = (
        json.dumps({"path": path, "rule": rule, "fingerprint": fingerprint}, ensure_ascii=False)
        for path, rule, fingerprint in entries
    )
    listed = ",".join(f"\n  {line}" for line in lines)
    return f'{{"version": {_VERSION}, "findings": [{listed}\n]}}\n'
