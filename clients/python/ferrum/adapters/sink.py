"""Where a framework's finished runs go. The learning server reads and redacts them."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ferrum.client import FerrumError, SyncFerrum

_log = logging.getLogger(__name__)

_MOST_BYTES = 15 * 2**20
_LONGEST_TEXT = 20_000
_SHORTEST_TEXT = 1000


@dataclass(frozen=True)
class Sink:
    ferrum: SyncFerrum
    domain: str
    namespace: str
    workspace: str

    def __post_init__(self) -> None:
        if not isinstance(self.ferrum, SyncFerrum):
            raise TypeError("a framework's hooks can't await; make the client with connect_sync")

    def send(self, rows: Sequence[Any]) -> None:
        """Waits, so that a program which ends next loses nothing. A failure is only logged."""
        longest = _LONGEST_TEXT
        while True:
            text = "\n".join(json.dumps(_shortened(row, longest), default=str) for row in rows)
            if len(text) <= _MOST_BYTES or (longest := longest // 2) < _SHORTEST_TEXT:
                break
        try:
            self.ferrum.learning.record_trace(
                text=text, domain=self.domain, namespace=self.namespace, workspace=self.workspace
            )
        except FerrumError as error:
            _log.warning("Ferrum didn't store the run: %s", error)


def _shortened(value: Any, longest: int) -> Any:
    if isinstance(value, dict):
        return {str(key): _shortened(item, longest) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_shortened(item, longest) for item in value]
    if isinstance(value, str) and len(value) > longest:
        # Cut between words, since the server wouldn't recognise half of a secret.
        head = value[: longest // 2].rsplit(None, 1)
        tail = value[-longest // 2 :].split(None, 1)
        return "\n".join([*head[:1], "[…]", *tail[-1:]])
    return value
