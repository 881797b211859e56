"""Embedding the passages that were stored without the model, or under another."""

import logging
import random
import threading
from typing import TYPE_CHECKING

from ferrum.client import FerrumError
from ferrum.core.database import Database
from ferrum.engines.retrieval import tables
from ferrum.engines.retrieval.passages import whole_text

if TYPE_CHECKING:
    from ferrum.engines.retrieval.encoder import Encoder

WAIT_SECONDS = 10
_BATCH = 32

log = logging.getLogger(__name__)


class Backlog:
    def __init__(self, database: Database, model: str) -> None:
        self._database = database
        self._model = model
        self._thread: threading.Thread | None = None
        self._closing = threading.Event()

    def work_on(self, ids: list[int], encoder: "Encoder") -> None:
        """Begin in the background, unless that is busy. The search that begins it waits a while."""
        if self._thread is None or not self._thread.is_alive():
            self._thread = threading.Thread(target=self._embed, args=(ids, encoder), daemon=True)
            self._thread.start()
            self._thread.join(WAIT_SECONDS)

    def close(self) -> None:
        self._closing.set()
        if self._thread:
            self._thread.join()

    def _embed(self, ids: list[int], encoder: "Encoder") -> None:
        # Other processes may be at the same work. In another order, each finds much of it done.
        random.shuffle(ids)
        try:
            while ids and not self._closing.is_set():
                self._embed_batch(ids[-_BATCH:], encoder)
                del ids[-_BATCH:]
        except FerrumError as error:
            log.warning("embedding stopped, and goes on at the next search: %s", error)

    def _embed_batch(self, ids: list[int], encoder: "Encoder") -> None:
        rows = self._database.read_blocking(
            lambda tx: tables.rows_by_id(
                tx, tables.unembedded(tx, ids, self._model, encoder.dimensions)
            )
        )
        texts = [whole_text(row.heading, row.text or "") for row in rows.values()]
        if vectors := dict(zip(rows, encoder.encode(texts), strict=True)):
            self._database.write_blocking(lambda tx: tables.put_vectors(tx, self._model, vectors))
