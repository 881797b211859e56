"""A sentence-embedding model in ONNX: the mean of its token states, in eight bits a number."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

MAX_TOKENS = 256
# The tokenizer reads all that it is given before it cuts.
_MAX_CHARACTERS = 16 * MAX_TOKENS


class Encoder:
    """Safe for several threads."""

    def __init__(self, model: Path, tokenizer: Path) -> None:
        self._tokenizer = Tokenizer.from_file(str(tokenizer))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(MAX_TOKENS)
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        # Threads that spin between calls would keep a core busy for each idle server.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._inputs = [given.name for given in self._session.get_inputs()]
        self.dimensions = len(self.encode(["a"])[0])

    def encode(self, texts: Sequence[str]) -> list[bytes]:
        """One at a time: on a CPU batches gain little, and a vector never depends on others."""
        return [self._encode(text) for text in texts]

    def familiarity(self, text: str) -> float:
        """1 for words that the model knows. Down to 0.25 for those that it must spell out."""
        tokens = self._tokenizer.encode(text, add_special_tokens=False)
        length = tokens.offsets[-1][1] if tokens.ids else 0
        return min(1, max(0.25, (length / max(len(tokens.ids), 1) - 1) / 2))

    def embed(self, text: str) -> tuple[list[float], int, bool]:
        """A vector of length 1 at full precision, the tokens read, and whether any were left."""
        read = self._tokenizer.encode(text[:_MAX_CHARACTERS])
        mean = self._mean(read.ids)
        vector = mean / max(float(np.linalg.norm(mean)), 1e-9)
        return vector.tolist(), len(read.ids), bool(read.overflowing) or len(text) > _MAX_CHARACTERS

    def _encode(self, text: str) -> bytes:
        mean = self._mean(self._tokenizer.encode(text[:_MAX_CHARACTERS]).ids)
        # A cosine doesn't depend on length, so each vector may use the whole range.
        return bytes(np.round(mean * 127 / max(np.abs(mean).max(), 1e-9)).astype(np.int8))

    def _mean(self, ids: Sequence[int]) -> Any:
        tokens = np.array([ids], np.int64)
        given = {
            "input_ids": tokens,
            "attention_mask": np.ones_like(tokens),
            "token_type_ids": np.zeros_like(tokens),
        }
        states = self._session.run(None, {name: given[name] for name in self._inputs})[0][0]
        return states.mean(axis=0) if states.ndim == 2 else states
