"""Models on the Hugging Face hub, and in its standard cache. Every call here blocks."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import httpx2
import huggingface_hub
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    OfflineModeIsEnabled,
    RepositoryNotFoundError,
)

from ferrum.client.errors import (
    FerrumError,
    NotFoundError,
    PermissionDeniedError,
    PreconditionError,
    UnavailableError,
)
from ferrum.services.inference import quantizations
from ferrum.services.inference.checkpoint import (
    OPTIONAL_FILES,
    REQUIRED_FILES,
    WEIGHT_INDEX,
    Checkpoint,
)
from ferrum.services.inference.download import DIGEST, RemoteFile, cache_of
from ferrum.services.inference.names import HubModel
from ferrum.services.inference.recipe import OTHER_MODELS, Recipe
from ferrum.services.inference.shelf import Shelf

# The makers of llama.cpp.
_TRUSTED_OWNER = "ggml-org"


@dataclass(frozen=True)
class Snapshot:
    """One commit of a model in safetensors. Its config is in the cache; the rest may not be."""

    checkpoint: Checkpoint
    files: list[RemoteFile] = field(default_factory=list)
    """Empty if all is here, so that the hub wasn't asked."""


@dataclass(frozen=True)
class Published:
    """A GGUF on the hub."""

    files: list[RemoteFile]
    context_tokens: int | None


class _Repository:
    def __init__(self, id: str) -> None:
        self.id = id
        # This fails at once if the hub is out of reach, where the other calls retry for 23 seconds.
        self.info = huggingface_hub.model_info(id)
        self.commit = self.info.sha or ""
        # Not every mirror can list a whole tree, and most folders hold only other formats.
        names = [file.rfilename.lower() for file in self.info.siblings or ()]
        deep = not names or any("/" in n and n.endswith((".gguf", ".safetensors")) for n in names)
        self._entries = {
            entry.path: entry
            for entry in huggingface_hub.list_repo_tree(id, revision=self.commit, recursive=deep)
            if isinstance(entry, huggingface_hub.RepoFile)
        }
        self.variants = quantizations.variants({n: e.size for n, e in self._entries.items()})

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def file(self, name: str) -> RemoteFile:
        if name not in self:
            raise PreconditionError(f"{self.id} has no {name}; {OTHER_MODELS}")
        entry, path = self._entries[name], PurePosixPath(name.replace("\\", "/"))
        digest = entry.lfs.sha256 if entry.lfs else entry.blob_id
        if self.info.gated and not DIGEST.fullmatch(digest):
            raise _refusal(self.id, "it hides the files' hashes")
        # All three become parts of a path.
        is_inside = not path.is_absolute() and ".." not in path.parts
        if not (is_inside and DIGEST.fullmatch(digest) and DIGEST.fullmatch(self.commit)):
            raise UnavailableError(f"Hugging Face's entry for {name} of {self.id} is malformed")
        return RemoteFile(self.id, self.commit, name, entry.size, digest, large=bool(entry.lfs))

    def published(self, wanted: str) -> Published:
        variant = quantizations.choose(self.id, self.variants, wanted)
        context_tokens = (self.info.gguf or {}).get("context_length")
        return Published([self.file(part) for part in variant.parts], context_tokens)

    def snapshot(self, shelf: Shelf) -> Snapshot:
        config, *_ = map(self.file, REQUIRED_FILES)
        config.fetch(shelf)
        if WEIGHT_INDEX in self:
            self.file(WEIGHT_INDEX).fetch(shelf)
        main = cache_of(self.id) / "refs/main"
        if not main.exists() or main.read_text() != self.commit:
            main.parent.mkdir(exist_ok=True)
            main.write_text(self.commit)
        checkpoint = Checkpoint(config.link.parent)
        optional = [name for name in OPTIONAL_FILES if name in self]
        # Weights come last, so a cache that has them has the optional files too.
        names = [*REQUIRED_FILES, *optional, *(file.name for file in checkpoint.weight_files)]
        return Snapshot(checkpoint, [self.file(name) for name in names])


def cached(id: str, *, to_convert: bool = True) -> Snapshot | None:
    """The model in safetensors, if all of it is in the cache. It uses no network."""
    model = HubModel(id)
    config = huggingface_hub.try_to_load_from_cache(model.repository, "config.json")
    if not isinstance(config, str):
        return None
    checkpoint = Checkpoint(Path(config).absolute().parent)
    try:
        checkpoint.require_whole()
        if to_convert:  # What Ferrum can't make of it has to be sought on the hub.
            from ferrum.services.inference.vocabulary import require_convertible

            Recipe.of(checkpoint, model.quantization)
            require_convertible(checkpoint)
    except PreconditionError:
        return None
    return Snapshot(checkpoint)


def look_up(model: HubModel, shelf: Shelf, *, for_gpu: bool) -> Snapshot | Published:
    """Ask the hub what to fetch. Of safetensors, it downloads the config and the index."""
    wanted = model.quantization
    with explained(model.repository):
        repository = _Repository(model.repository)
        has_weights = WEIGHT_INDEX in repository or "model.safetensors" in repository
        if for_gpu and has_weights:
            return repository.snapshot(shelf)
        if quantizations.matching(repository.variants, wanted) or (
            repository.variants and not has_weights
        ):
            return repository.published(wanted)
        for companion in _companions(repository.info.id):
            if len(quantizations.matching(companion.variants, wanted)) == 1:
                return companion.published(wanted)
        return cached(model.id, to_convert=False) or repository.snapshot(shelf)


def _companions(id: str) -> Iterator[_Repository]:
    """The repositories in which the model's owner, or llama.cpp's, published it as GGUF.

    Both the name and the declared base model must agree. The base alone isn't enough: many an
    instruction-tuned model's GGUF gives the model that it was tuned from.
    """
    owner, _, name = id.rpartition("/")
    for publisher in filter(None, dict.fromkeys([owner, _TRUSTED_OWNER])):
        try:
            companion = _Repository(f"{publisher}/{name}-GGUF")
        except HfHubHTTPError as error:
            if error.response.status_code in (401, 403, 404):
                continue
            raise
        info = companion.info
        # A repository that changed hands answers under its old name too.
        is_theirs = info.id.lower() == companion.id.lower()
        if is_theirs and not info.gated and f"base_model:quantized:{id}" in (info.tags or ()):
            yield companion


@contextlib.contextmanager
def explained(id: str) -> Iterator[None]:
    try:
        yield
    except (httpx2.HTTPError, HfHubHTTPError, OSError, RuntimeError) as error:
        # A failing disk has an errno, and is not the hub's fault.
        if isinstance(error, OSError) and error.errno:
            raise
        raise _explain(id, error) from error


def _explain(id: str, error: BaseException) -> FerrumError:
    status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
    unknown = isinstance(error, RepositoryNotFoundError) and not isinstance(error, GatedRepoError)
    if unknown or status == 404:
        return NotFoundError(
            f"Hugging Face has no model {id}; check the name, set HF_TOKEN if it is private, "
            "or give a local model's absolute path"
        )
    if status in (401, 403):
        return _refusal(id, f"HTTP {status}")
    if isinstance(error, OfflineModeIsEnabled):
        return PreconditionError(f"{id} isn't downloaded, and HF_HUB_OFFLINE is set; unset it")
    cause = f"HTTP {status}" if status else str(error).partition("\n")[0] or type(error).__name__
    return UnavailableError(
        f"{id} couldn't be downloaded from Hugging Face ({cause}); "
        "check the connection and try again"
    )


def _refusal(id: str, cause: str) -> PermissionDeniedError:
    return PermissionDeniedError(
        f"Hugging Face won't serve {id} ({cause}); if it is gated, accept its licence "
        "and run `hf auth login`, or choose another model"
    )
