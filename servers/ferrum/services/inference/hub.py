"""Checkpoints on the Hugging Face hub, and in its standard cache. Every call here blocks."""

import contextlib
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2
import huggingface_hub
from huggingface_hub.errors import (
    GatedRepoError,
    HfHubHTTPError,
    LocalEntryNotFoundError,
    OfflineModeIsEnabled,
    RepositoryNotFoundError,
)
from tqdm import tqdm

from ferrum.client.errors import (
    FerrumError,
    NotFoundError,
    PermissionDeniedError,
    PreconditionError,
    UnavailableError,
)
from ferrum.services.inference.checkpoint import (
    OPTIONAL_FILES,
    REQUIRED_FILES,
    WEIGHT_INDEX,
    Checkpoint,
)
from ferrum.services.inference.recipe import OTHER_MODELS


@dataclass(frozen=True)
class Snapshot:
    """One commit of a model. Its config is in the cache; the rest may not be."""

    id: str
    checkpoint: Checkpoint
    missing: dict[str, int]
    """The sizes of the files still to fetch, by name."""

    def fetch(self, name: str, report: Callable[[int], None]) -> None:
        """Download a file whole or not at all, reporting how many of its bytes have come."""

        class Meter(tqdm):  # type: ignore[type-arg]
            def __init__(self, **options: Any) -> None:
                options.update(file=io.StringIO(), disable=False)
                super().__init__(**options)

            def update(self, n: float | None = 1) -> None:
                self.n += n or 0
                report(int(self.n))

        with _explained(self.id):
            commit = self.checkpoint.folder.name
            huggingface_hub.hf_hub_download(self.id, name, revision=commit, tqdm_class=Meter)


def cached(id: str) -> Snapshot | None:
    """The model, if all of it is in the cache. It uses no network."""
    config = huggingface_hub.try_to_load_from_cache(id, "config.json")
    if not isinstance(config, str):
        return None
    checkpoint = Checkpoint(Path(config).parent)
    try:
        checkpoint.require_whole()
    except PreconditionError:
        return None
    return Snapshot(id, checkpoint, {})


def look_up(id: str) -> Snapshot:
    """Ask the hub what the model consists of. It downloads the config and the index of weights."""
    with _explained(id):
        # This fails at once if the hub is out of reach, where the other calls retry for 23 seconds.
        commit = huggingface_hub.model_info(id).sha
        entries = huggingface_hub.list_repo_tree(id, revision=commit)
        sizes = {
            file.path: file.size for file in entries if isinstance(file, huggingface_hub.RepoFile)
        }
        _require(id, [*REQUIRED_FILES], sizes)
        folder = Path(huggingface_hub.hf_hub_download(id, "config.json")).parent
        if WEIGHT_INDEX in sizes:
            huggingface_hub.hf_hub_download(id, WEIGHT_INDEX, revision=folder.name)
    checkpoint = Checkpoint(folder)
    weights = [file.name for file in checkpoint.weight_files]
    _require(id, weights, sizes)
    # Weights come last, so a cache that has them has the optional files too.
    wanted = [name for name in (*REQUIRED_FILES, *OPTIONAL_FILES, *weights) if name in sizes]
    missing = {name: sizes[name] for name in wanted if not (folder / name).exists()}
    return Snapshot(id, checkpoint, missing)


def _require(id: str, names: list[str], present: dict[str, int]) -> None:
    if absent := [name for name in names if name not in present]:
        raise PreconditionError(f"{id} has no {absent[0]}; {OTHER_MODELS}")


@contextlib.contextmanager
def _explained(id: str) -> Iterator[None]:
    try:
        yield
    except LocalEntryNotFoundError as error:
        raise _explain(id, error.__cause__ or error) from error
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
        return PermissionDeniedError(
            f"Hugging Face won't serve {id} (HTTP {status}); if it is gated, accept its licence "
            "and run `hf auth login`, or choose another model"
        )
    if isinstance(error, OfflineModeIsEnabled):
        return PreconditionError(f"{id} isn't downloaded, and HF_HUB_OFFLINE is set; unset it")
    cause = f"HTTP {status}" if status else str(error).partition("\n")[0] or type(error).__name__
    return UnavailableError(
        f"{id} couldn't be downloaded from Hugging Face ({cause}); "
        "check the connection and try again"
    )
