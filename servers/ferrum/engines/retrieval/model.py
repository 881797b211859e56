"""The embedding model: finding it, fetching it once, and doing without it meanwhile."""

import logging
import os
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ferrum.engines.retrieval.encoder import Encoder

_WEIGHTS = ("onnx/model.onnx", "model.onnx")
_TOKENIZER = "tokenizer.json"
# From the start of a download. Calls wait this long for it, and then go on without the model.
_WAIT_SECONDS = 20
_RETRY_SECONDS = 300
_HUB_SECONDS = 10

log = logging.getLogger(__name__)


class Model:
    def __init__(self, name: str, failure_file: Path) -> None:
        self.name = name
        self.absence = "FERRUM_EMBEDDING_MODEL is none" if name.lower() == "none" else ""
        """Why there is no encoder, while there is none."""
        self._failure_file = failure_file
        self._encoder: Encoder | None = None
        self._lock = threading.Lock()
        self._download: threading.Thread | None = None
        self._wait_until = 0.0
        self._retry_at = float("inf") if self.absence else 0.0

    def encoder(self) -> "Encoder | None":
        """It blocks while the model loads, and for a short while if it must be downloaded."""
        with self._lock:
            if self._encoder is None and time.monotonic() >= self._retry_at:
                self._encoder = self._load()
            return self._encoder

    def is_downloading(self, after_seconds: float = 0) -> bool:
        if self._download is None:
            return False
        self._download.join(after_seconds)
        return self._download.is_alive()

    def _load(self) -> "Encoder | None":
        if not (files := self.files() or self._downloaded()):
            return None
        from ferrum.engines.retrieval.encoder import Encoder

        try:
            return Encoder(*files)
        except Exception as error:  # both libraries raise nothing narrower
            self._give_up(f"{files[0]} can't be loaded ({_gist(error)}); delete it, or set another")
            return None

    def files(self) -> tuple[Path, Path] | None:
        """The weights and the tokenizer, if they are on this machine."""
        weights = next(filter(None, map(self._file, _WEIGHTS)), None)
        tokenizer = self._file(_TOKENIZER)
        return (weights, tokenizer) if weights and tokenizer else None

    def _file(self, name: str) -> Path | None:
        if os.path.isabs(self.name):
            return file if (file := Path(self.name, name)).is_file() else None
        from huggingface_hub import try_to_load_from_cache

        with suppress(ValueError):
            if isinstance(cached := try_to_load_from_cache(self.name, name), str):
                return Path(cached)
        return None

    def _downloaded(self) -> tuple[Path, Path] | None:
        if os.path.isabs(self.name):
            self._give_up(f"{self.name} must hold {_TOKENIZER} and {' or '.join(_WEIGHTS)}")
            return None
        if self._download is None or not self._download.is_alive():
            if failure := self._recent_failure():
                self._give_up(failure)
                return None
            self.absence = f"{self.name} is being downloaded"
            self._wait_until = time.monotonic() + _WAIT_SECONDS
            self._download = threading.Thread(target=self._fetch, name="embeddings", daemon=True)
            self._download.start()
        self._download.join(max(0, self._wait_until - time.monotonic()))
        return self.files()

    def _fetch(self) -> None:
        import huggingface_hub

        log.warning("downloading the embedding model %s, once", self.name)
        huggingface_hub.utils.disable_progress_bars()  # type: ignore[attr-defined]
        try:
            # This fails at once if the hub is out of reach, where a download would retry.
            commit = huggingface_hub.model_info(self.name, timeout=_HUB_SECONDS).sha
            present = huggingface_hub.list_repo_files(self.name, revision=commit)
            weights = next((name for name in _WEIGHTS if name in present), None)
            if weights is None or _TOKENIZER not in present:
                raise ValueError(f"it has no {_WEIGHTS[0]}, or no {_TOKENIZER}")
            for name in (_TOKENIZER, weights):
                huggingface_hub.hf_hub_download(self.name, name)
        except Exception as error:  # the outermost handler of this thread
            self._give_up(f"{self.name} couldn't be downloaded ({_gist(error)})")
            # Or each command, being a new process, would wait for the same failure.
            with suppress(OSError):
                self._failure_file.write_text(self.absence, encoding="utf-8")

    def _recent_failure(self) -> str:
        with suppress(OSError, ValueError):
            failure = self._failure_file.read_text(encoding="utf-8")
            recent = time.time() - self._failure_file.stat().st_mtime < _RETRY_SECONDS
            return failure if recent and failure.startswith(f"{self.name} ") else ""
        return ""

    def _give_up(self, reason: str) -> None:
        self.absence, self._retry_at = reason, time.monotonic() + _RETRY_SECONDS


@cache
def shared_model(name: str, home: Path) -> Model:
    """The servers of one process share one."""
    return Model(name, home / "embedding-failure")


def _gist(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__
