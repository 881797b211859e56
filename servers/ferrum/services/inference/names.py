"""What a model's name refers to."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ferrum.client.errors import InvalidArgumentError, NotFoundError

DEFAULT = "HuggingFaceTB/SmolLM3-3B"
STAND_IN = "stand-in"
HOSTS = ("anthropic", "deepseek", "ollama", "openai")

_HUB_ID = re.compile(r"(?!.*(--|\.\.))(\w([\w.-]{0,94}\w)?/)?\w([\w.-]{0,94}\w)?", re.ASCII)


@dataclass(frozen=True)
class HostedModel:
    host: str
    id: str

    def __str__(self) -> str:
        is_plain = self.host == "anthropic" and self.id.startswith("claude-")
        return self.id if is_plain else f"{self.host}/{self.id}"


@dataclass(frozen=True)
class StandIn:
    def __str__(self) -> str:
        return STAND_IN


@dataclass(frozen=True)
class HubModel:
    id: str
    """`owner/name`, or `owner/name:Q8_0` with a quantization or a GGUF file's name."""

    @property
    def repository(self) -> str:
        return self.id.partition(":")[0]

    @property
    def quantization(self) -> str:
        return self.id.partition(":")[2]

    def __str__(self) -> str:
        return self.id


@dataclass(frozen=True)
class FolderModel:
    path: Path

    def __str__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class GgufModel:
    path: Path

    def __str__(self) -> str:
        return str(self.path)


LocalModel = HubModel | FolderModel | GgufModel
Model = HostedModel | LocalModel | StandIn


def parse(name: str, *, may_be_gone: bool = False) -> Model:
    """Raises InvalidArgumentError for a malformed name, and NotFoundError for one of no model.

    With `may_be_gone`, a missing path is a folder, whose conversion may have outlived it.
    """
    if hosted := re.fullmatch(rf"({'|'.join(HOSTS)})/(\S+)", name, re.IGNORECASE | re.ASCII):
        return HostedModel(hosted[1].lower(), hosted[2])
    if re.fullmatch(r"claude-[^\s/]+", name, re.IGNORECASE):
        return HostedModel("anthropic", name.lower())
    if name.lower() == STAND_IN:
        return StandIn()
    if os.path.isabs(name):
        path = Path(os.path.realpath(name))
        if os.path.isdir(path) or (may_be_gone and not os.path.exists(path)):
            return FolderModel(path)
        if os.path.isfile(path):
            return GgufModel(path)
        raise NotFoundError(f"there is no model file or folder at {name}")
    hub = re.fullmatch(r"([^:]+)(:\w[\w.-]{0,99})?", name, re.ASCII)
    if hub and _HUB_ID.fullmatch(hub[1]) and not hub[1].lower().endswith((".gguf", ".git")):
        if "/" not in name:
            raise NotFoundError(
                f"there is no model {name}; say whose it is: openai/{name}, ollama/{name} or "
                "deepseek/ID at a host, a claude-… id, or OWNER/NAME on Hugging Face"
            )
        return HubModel(name)
    raise InvalidArgumentError(
        f"{name!r} doesn't name a model; give a Hugging Face id such as HuggingFaceTB/SmolLM3-3B, "
        "a hosted model such as claude-sonnet-4-6, or the absolute path of a folder or .gguf file"
    )
