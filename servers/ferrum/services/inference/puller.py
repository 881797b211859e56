"""The worker that looks a model up, or downloads and converts it.

The converter is imported late: with numpy and gguf, it would be a third of a look-up's time.
"""

import errno
import shutil
from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from ferrum.client.errors import LimitExceededError, PreconditionError
from ferrum.services.inference import gguf_header, hub
from ferrum.services.inference.checkpoint import Checkpoint
from ferrum.services.inference.download import DIGEST, RemoteFile, matches
from ferrum.services.inference.names import HubModel
from ferrum.services.inference.recipe import Recipe
from ferrum.services.inference.shelf import Pulled, Shelf, model_named
from ferrum.services.inference.worker import Message, Send, serve


def run(job: Message, send: Send) -> None:
    shelf, for_gpu = Shelf(Path(job["shelf"])), job["for_gpu"]
    try:
        if job["action"] == "look_up":
            if found := _look_up(HubModel(job["name"]), shelf, for_gpu, job["online"]):
                send(found)
        else:
            model = model_named(job["name"])
            with shelf.lock(model):
                _Pull(model, shelf, for_gpu, send).run()
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise LimitExceededError(f"the disk filled up; free some space ({error})") from error
        raise PreconditionError(f"the model's files can't be read or written: {error}") from error


def _look_up(model: HubModel, shelf: Shelf, for_gpu: bool, online: bool) -> Message | None:
    source = hub.cached(model.id, to_convert=not for_gpu) or (
        hub.look_up(model, shelf, for_gpu=for_gpu) if online else None
    )
    if source is None:
        return None
    missing = sum(file.missing_bytes for file in source.files)
    if isinstance(source, hub.Published):
        size, path = sum(file.size for file in source.files), source.files[0].link
        return {"gguf": path, "missing": missing, "size": size, "context": source.context_tokens}
    whole = all(file.link.exists() for file in source.files)
    return {"folder": source.checkpoint.folder, "missing": missing, "whole": whole}


class _Pull:
    def __init__(self, model: Pulled, shelf: Shelf, for_gpu: bool, send: Send) -> None:
        self._model = model
        self._shelf = shelf
        self._for_gpu = for_gpu
        self._send = send
        self._record = shelf.record(model)
        self._quantization = model.quantization if isinstance(model, HubModel) else ""

    def run(self) -> None:
        if not self._for_gpu and self._shelf.gguf(self._model):
            return  # Another process got it while this one waited for the lock.
        source = self._source()
        self._record.downloads |= {str(file.link): str(file.blob) for file in source.files}
        needs = [(file.blob, file.missing_bytes) for file in source.files]
        if isinstance(source, hub.Published):
            self._download(source, needs)
            gguf_header.context_length(source.files[0].link)
            self._record.published = {str(file.link): file.size for file in source.files}
        elif self._for_gpu:
            self._download(source, needs)
            self._record.unconverted = str(source.checkpoint.folder)
        else:
            from ferrum.services.inference.convert import convert

            target = self._clear_for_conversion()
            size = Recipe.of(source.checkpoint, self._quantization).estimated_bytes
            self._download(source, [*needs, (target, size)])
            convert(source.checkpoint, target, self._converting, self._quantization)
        self._shelf.save(self._model, self._record)

    def _source(self) -> hub.Snapshot | hub.Published:
        if not isinstance(self._model, HubModel):
            return hub.Snapshot(Checkpoint(self._model.path))
        if snapshot := hub.cached(self._model.id, to_convert=not self._for_gpu):
            # In the cache, a file is a link to a blob that is named by its hash.
            blobs = {file: _blob_behind(file) for file in snapshot.checkpoint.files}
            for link, blob in blobs.items():
                self._record.downloads.setdefault(str(link), str(blob))
            if self._sound(blobs[file] for file in snapshot.checkpoint.weight_files):
                return snapshot
        source = hub.look_up(self._model, self._shelf, for_gpu=self._for_gpu)
        self._sound(file.blob for file in source.files if file.large)
        return source

    def _sound(self, blobs: Iterable[Path]) -> bool:
        """Check weights that were here before, and delete the damaged ones that are Ferrum's."""
        damaged = [
            blob
            for blob in blobs
            if blob.exists()
            and DIGEST.fullmatch(blob.name)
            and not matches(blob, blob.name, large=len(blob.name) == 64)
        ]
        for blob in damaged:
            if not self._shelf.has_receipt(blob):
                raise PreconditionError(
                    f"{blob}, which another program downloaded, is damaged; delete it and try again"
                )
            blob.unlink()
        return not damaged

    def _clear_for_conversion(self) -> Path:
        """Delete what a killed conversion left, and that of a folder which has changed since."""
        target = self._shelf.converted(self._model)
        earlier = self._shelf.folder / (self._record.conversion or target.name)
        for file in (earlier, earlier.with_suffix(".partial")):
            file.unlink(missing_ok=True)
        self._record.conversion = target.name
        return target

    def _download(
        self, source: hub.Snapshot | hub.Published, needs: list[tuple[Path, int]]
    ) -> None:
        _require_room(needs)
        # Saved first, so that what an unfinished pull leaves can be removed.
        self._shelf.save(self._model, self._record)
        missing = {file: file.missing_bytes for file in source.files if not file.link.exists()}
        total = sum(missing.values())

        def report(file: RemoteFile, left: int) -> None:
            missing[file] = min(missing[file], left)
            if total:
                self._send(_progress("downloading", total - sum(missing.values()), total))

        for file in missing:
            if isinstance(source, hub.Snapshot) and file.name.endswith(".safetensors"):
                # The small files are here, and may show that gigabytes would be fetched in vain.
                source.checkpoint.require_template()
                if not self._for_gpu:
                    from ferrum.services.inference.vocabulary import require_convertible

                    require_convertible(source.checkpoint)
            report(file, missing[file])
            with hub.explained(file.repository):
                file.fetch(self._shelf, partial(report, file))
            report(file, 0)

    def _converting(self, done: int, total: int) -> None:
        self._send(_progress("converting", done, total))


def _blob_behind(file: Path) -> Path:
    return file.parents[2] / "blobs" / (file.readlink() if file.is_symlink() else file).name


def _require_room(needs: list[tuple[Path, int]]) -> None:
    needs = [(next(filter(Path.exists, file.parents)), size) for file, size in needs]
    by_disk: Counter[int] = Counter()
    for folder, size in needs:
        by_disk[folder.stat().st_dev] += size
    for folder, _ in needs:
        needed, free = by_disk[folder.stat().st_dev], shutil.disk_usage(folder).free
        if needed > free:
            raise LimitExceededError(
                f"the model needs {needed / 1e9:,.2f} GB on the disk of {folder}, which has "
                f"{free / 1e9:,.2f} GB free; make room, or move HF_HOME or FERRUM_MODEL_CACHE"
            )


def _progress(stage: str, done: int, total: int) -> Message:
    return {"stage": stage, "done_bytes": done, "total_bytes": total}


if __name__ == "__main__":
    serve(run)
