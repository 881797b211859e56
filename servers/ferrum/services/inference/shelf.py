"""Ferrum's folder of models: its conversions, and its notes on what each model uses.

Downloads lie in Hugging Face's cache, which other programs share. Each file that Ferrum put there
has a receipt here, and no other file there is ever deleted.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import filelock

from ferrum.client.errors import NotFoundError, PreconditionError
from ferrum.services.inference import recipe
from ferrum.services.inference.checkpoint import Checkpoint
from ferrum.services.inference.names import FolderModel, HubModel

Pulled = HubModel | FolderModel

_CONVERTED = f".v{recipe.VERSION}.gguf"


@dataclass
class Record:
    name: str
    downloads: dict[str, str] = field(default_factory=dict)
    """Its files in the hub's cache, whole or not: each link, and the blob behind it."""
    conversion: str = ""
    published: dict[str, int] = field(default_factory=dict)
    """The parts of a published GGUF, in order, with their sizes. Set once they were checked."""
    unconverted: str = ""
    """The checkpoint's folder, if it was pulled for the GPU."""


def model_named(name: str) -> Pulled:
    return FolderModel(Path(name)) if os.path.isabs(name) else HubModel(name)


def partial_of(blob: Path) -> Path:
    return blob.with_name(f"{blob.name}.ferrum.incomplete")


@dataclass(frozen=True)
class Shelf:
    folder: Path

    def models(self) -> list[Pulled]:
        """Those for which something is kept, ready or not."""
        return [model_named(record.name) for record in self._records().values()]

    def record(self, model: Pulled) -> Record:
        return _read(self._file(model, ".json")) or Record(str(model))

    def save(self, model: Pulled, record: Record) -> None:
        """The caller holds the model's lock."""
        draft = self._file(model, ".draft")
        draft.write_text(json.dumps(asdict(record)), encoding="utf-8")
        draft.replace(self._file(model, ".json"))

    def lock(self, model: Pulled) -> filelock.BaseFileLock:
        """Held while the model is pulled or removed."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return filelock.FileLock(self._file(model, ".lock"))

    def converted(self, model: Pulled) -> Path:
        """Where its conversion belongs. Raises PreconditionError for a folder that is no model."""
        if isinstance(model, HubModel):
            return self._file(model, _CONVERTED)
        checkpoint = Checkpoint(model.path)
        checkpoint.require_whole()
        state = [(file, file.stat().st_size, file.stat().st_mtime_ns) for file in checkpoint.files]
        return self._file(model, f"-{_digest(state)}{_CONVERTED}")

    def gguf(self, model: Pulled) -> list[Path]:
        """The parts of its GGUF, converted or published; none unless all are there."""
        if os.path.exists(converted := self.converted(model)):
            return [converted]
        published = self.record(model).published
        whole = all(_size(Path(part)) == size for part, size in published.items())
        return [Path(part) for part in published if whole]

    def disk_bytes(self, model: Pulled) -> int:
        record = self.record(model)
        return sum(map(_size, [*self._conversions(model, record), *map(Path, record.downloads)]))

    def write_receipt(self, blob: Path) -> None:
        self._receipt(blob).parent.mkdir(parents=True, exist_ok=True)
        self._receipt(blob).touch()

    def has_receipt(self, blob: Path) -> bool:
        return self._receipt(blob).exists()

    def remove(self, model: Pulled) -> int:
        """The bytes freed. Raises NotFoundError, and PreconditionError during a pull."""
        try:
            with self.lock(model).acquire(blocking=False):
                return self._remove(model)
        except filelock.Timeout:
            raise PreconditionError(f"{model} is being pulled; stop that first") from None
        except OSError as error:
            raise PreconditionError(f"{model} can't be removed: {error}") from error

    def _remove(self, model: Pulled) -> int:
        record, file = self.record(model), self._file(model, ".json")
        conversions = self._conversions(model, record)
        if not any(map(os.path.exists, [file, *conversions])):
            raise NotFoundError(f"nothing is kept for {model}; see `ferrum model list`")
        others = [other for place, other in self._records().items() if place != file]
        in_use = {blob for other in others for blob in other.downloads.values()}
        freed = _delete(conversions)
        for link, blob in record.downloads.items():
            if blob not in in_use:
                freed += self._delete_download(Path(link), Path(blob))
        file.unlink(missing_ok=True)
        return freed

    def _delete_download(self, link: Path, blob: Path) -> int:
        repository, files = blob.parent.parent, [partial_of(blob)]
        snapshots = repository / "snapshots"
        if self.has_receipt(blob):
            links = [one for one in snapshots.rglob("*") if one.resolve() == blob.resolve()]
            files += [link, *links, blob, self._receipt(blob)]
        freed = _delete(files)
        if all(one.is_dir() for one in [*snapshots.rglob("*"), *blob.parent.glob("*")]):
            shutil.rmtree(repository, ignore_errors=True)
        return freed

    def _conversions(self, model: Pulled, record: Record) -> set[Path]:
        files = {self._file(model, _CONVERTED)}
        if record.conversion:
            files.add(self.folder / record.conversion)
        return files | {file.with_suffix(".partial") for file in files}

    def _records(self) -> dict[Path, Record]:
        records = {file: record for file in self.folder.glob("*.json") if (record := _read(file))}
        # The name of a hub model's conversion says what it is, should its record be lost.
        for file in self.folder.glob(f"*--*{_CONVERTED}"):
            key = file.name.removesuffix(_CONVERTED)
            if not key.startswith("+"):
                name = key.replace("--", "/", 1).replace("+", ":")
                records.setdefault(self.folder / f"{key}.json", Record(name))
        return records

    def _file(self, model: Pulled, suffix: str) -> Path:
        if isinstance(model, HubModel):
            key = model.id.lower().replace("/", "--").replace(":", "+")
        else:
            key = f"+{model.path.name[:40]}-{_digest(model.path)}"
        return self.folder / f"{key}{suffix}"

    def _receipt(self, blob: Path) -> Path:
        return self.folder / "receipts" / _digest(blob)


def _read(file: Path) -> Record | None:
    try:
        return Record(**json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def _delete(files: Iterable[Path]) -> int:
    freed = 0
    for file in files:
        with suppress(FileNotFoundError):
            freed += 0 if file.is_symlink() else file.stat().st_size
            file.unlink()
    return freed


def _size(file: Path) -> int:
    return file.stat().st_size if os.path.exists(file) else 0


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]
