"""The worker that looks a model up, or downloads and converts it."""

import errno
import shutil
from collections import Counter
from pathlib import Path

import filelock

from ferrum.client.errors import LimitExceededError, PreconditionError
from ferrum.services.inference import hub
from ferrum.services.inference.checkpoint import Checkpoint
from ferrum.services.inference.convert import convert
from ferrum.services.inference.recipe import Recipe
from ferrum.services.inference.vocabulary import splitter
from ferrum.services.inference.worker import Message, Send, serve


def run(job: Message, send: Send) -> None:
    try:
        if job["action"] == "look_up":
            _look_up(job["id"], job["online"], send)
        else:
            target = Path(job["target"])
            target.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(target.with_suffix(".lock")):
                _pull(job["id"], Path(job["folder"]), target if job["convert"] else None, send)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise LimitExceededError(f"the disk filled up; free some space ({error})") from error
        raise PreconditionError(f"the model's files can't be read or written: {error}") from error


def _look_up(id: str, online: bool, send: Send) -> None:
    if snapshot := hub.cached(id) or (online and hub.look_up(id)):
        send({"folder": snapshot.checkpoint.folder, "missing": sum(snapshot.missing.values())})


def _pull(id: str | None, folder: Path, target: Path | None, send: Send) -> None:
    if target and target.exists():
        return  # Another process made it while this one waited for the lock.
    snapshot = (hub.cached(id) or hub.look_up(id)) if id else None
    checkpoint = snapshot.checkpoint if snapshot else Checkpoint(folder)
    needs = [(checkpoint.folder, sum(snapshot.missing.values()))] if snapshot else []
    if target:
        target.with_suffix(".partial").unlink(missing_ok=True)
        needs.append((target.parent, Recipe.of(checkpoint).estimated_bytes))
    _require_room(needs)
    if snapshot:
        _download(snapshot, send, to_convert=bool(target))
    if target:
        convert(checkpoint, target, lambda done, total: send(_progress("converting", done, total)))


def _download(snapshot: hub.Snapshot, send: Send, *, to_convert: bool) -> None:
    done, total = 0, sum(snapshot.missing.values())

    def report(file_bytes: int) -> None:
        send(_progress("downloading", min(done + file_bytes, total), total))

    for name, size in snapshot.missing.items():
        if name.endswith(".safetensors"):
            # The small files are here, and may show that gigabytes would be fetched for nothing.
            snapshot.checkpoint.require_template()
            if to_convert:
                splitter(snapshot.checkpoint.read_json("tokenizer.json"))
        report(0)
        snapshot.fetch(name, report)
        report(size)
        done += size


def _require_room(needs: list[tuple[Path, int]]) -> None:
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
