"""A model as Hugging Face lays it out: a folder with a config, a tokenizer and safetensors."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ferrum.client.errors import PreconditionError
from ferrum.core.text import read_document
from ferrum.services.inference.engine import MAX_LOCAL_CONTEXT

REQUIRED_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")
WEIGHT_INDEX = "model.safetensors.index.json"
OPTIONAL_FILES = ("generation_config.json", "chat_template.jinja", WEIGHT_INDEX)

Json = dict[str, Any]


@dataclass(frozen=True)
class Checkpoint:
    """Reads each file when first asked. Raises PreconditionError for a missing or broken one."""

    folder: Path

    @cached_property
    def config(self) -> Json:
        return self.read_json("config.json")

    @cached_property
    def tokenizer_config(self) -> Json:
        return self.read_json("tokenizer_config.json")

    @property
    def architecture(self) -> str:
        return str((self.config.get("architectures") or ["unnamed"])[0])

    @property
    def context_tokens(self) -> int:
        return min(self.number("max_position_embeddings"), MAX_LOCAL_CONTEXT)

    @property
    def rope(self) -> Json:
        """`rope_type`, `rope_theta` and any scaling, from the old layout of a config or the new."""
        rope = self.config.get("rope_parameters") or self.config.get("rope_scaling") or {}
        theta = self.config.get("rope_theta", 10000.0)
        return {"rope_type": rope.get("type", "default"), "rope_theta": theta, **rope}

    @property
    def chat_template(self) -> str:
        if self._has("chat_template.jinja"):
            return read_document(self.folder / "chat_template.jinja")
        template = self.tokenizer_config.get("chat_template")
        if isinstance(template, list):
            template = {entry["name"]: entry["template"] for entry in template}.get("default")
        return str(template or "")

    @property
    def end_token_ids(self) -> list[int]:
        """The tokens with which the configs say that a reply ends."""
        configs = [self.config]
        if self._has("generation_config.json"):
            configs.append(self.read_json("generation_config.json"))
        found = [config.get("eos_token_id") for config in configs]
        lists = [ids if isinstance(ids, list) else [ids] for ids in found if ids is not None]
        return sorted({id for ids in lists for id in ids})

    def special_token(self, name: str) -> str:
        """The text of `bos_token` or the like; empty if the model has none."""
        token = self.tokenizer_config.get(name) or ""
        return str(token["content"] if isinstance(token, dict) else token)

    def number(self, name: str, default: int | None = None) -> int:
        """A size in the config."""
        value = self.config.get(name) or default
        if not isinstance(value, int) or value < 1:
            raise PreconditionError(f"{self.folder / 'config.json'} has no valid {name}")
        return value

    @property
    def weight_files(self) -> list[Path]:
        if not self._has(WEIGHT_INDEX):
            return [self.folder / "model.safetensors"]
        shards = self.read_json(WEIGHT_INDEX).get("weight_map", {})
        return sorted({self.folder / Path(name).name for name in shards.values()})

    def require_template(self) -> None:
        """Raise unless the model can hold a conversation."""
        if not self.chat_template:
            raise PreconditionError(
                f"{self.folder} has no chat template; use an instruction-tuned model"
            )

    def require_whole(self) -> None:
        """Raise unless all that the engines need is there."""
        if absent := [file.name for file in self.files if not os.path.isfile(file)]:
            raise PreconditionError(f"{self.folder} is not a whole model: it has no {absent[0]}")
        self.require_template()

    @property
    def files(self) -> list[Path]:
        """Every file that the engines read, whether or not a required one is there."""
        optional = [self.folder / name for name in OPTIONAL_FILES if self._has(name)]
        return [*(self.folder / name for name in REQUIRED_FILES), *optional, *self.weight_files]

    def read_json(self, name: str) -> Json:
        file = self.folder / name
        try:
            content = json.loads(file.read_bytes())
        except OSError as error:
            raise PreconditionError(f"{file} can't be read: {error.strerror}") from error
        except ValueError as error:
            raise PreconditionError(f"{file} is not valid JSON: {error}") from error
        if not isinstance(content, dict):
            raise PreconditionError(f"{file} must hold a JSON object")
        return content

    def _has(self, name: str) -> bool:
        return os.path.isfile(self.folder / name)
