"""The request that a run reads, and the log that it appends to: a JSON object a line."""

from __future__ import annotations

import json
import os
import re
import traceback
from collections.abc import Iterable
from typing import Any

FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
WORKSPACE = os.path.dirname(FOLDER)

_MAX_MESSAGE = 500
_MAX_DETAIL = 3000
_MAX_FRAMES = 10
_DETAILED_RESULTS = 500


class Log:
    """Several processes may append to it, and a test may have several results: the worst counts."""

    def __init__(self) -> None:
        with open(os.path.join(FOLDER, "request.json"), encoding="utf-8") as file:
            self.request: dict[str, Any] = json.load(file)
        self._file = open_for_appending("events.jsonl")
        self._details = 0
        # Bound now, because a test may have replaced either by the time that it is reported.
        self._encode, self._write = json.JSONEncoder(separators=(",", ":")).encode, os.write

    def write(self, event: str, **fields: object) -> None:
        self._write(self._file, self._encode({"event": event, **fields}).encode() + b"\n")

    def result(
        self, id: str, outcome: str, message: str = "", detail: str = "", **more: object
    ) -> None:
        if detail:
            self._details += 1
        if message:
            more["message"] = _tidy(message)[:_MAX_MESSAGE]
        if detail and self._details <= _DETAILED_RESULTS:
            more["detail"] = _shorten(_tidy(detail))
        self.write("result", id=id, outcome=outcome, **more)

    def selected(self, ids: Iterable[str], unloaded: Iterable[str]) -> set[str]:
        """Those of `ids` that were asked for. One that is asked for but missing is an error."""
        ids, targets = set(ids), set(self.request["targets"])
        if targets and "." not in targets:
            ids = {id for id in ids if not targets.isdisjoint(_names_for(id))}
        found = {name for id in ids for name in _names_for(id)}
        for target in sorted(targets - found):
            if "::" in target and set(unloaded).isdisjoint(_names_for(target)):
                self.result(target, "error", "there is no such test")
        self.write("collected", count=len(ids))
        return ids


def open_for_appending(name: str) -> int:
    return os.open(os.path.join(FOLDER, name), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)


def describe(error: BaseException) -> tuple[str, str]:
    """An exception in one line, and with the part of its traceback that is the project's."""
    lines = traceback.format_exception_only(type(error), error)
    summary = next(line for line in lines if not line.startswith(" ")).strip().partition("\n")[0]
    return summary, format_frames(traceback.extract_tb(error.__traceback__)) + "".join(lines)


def format_frames(frames: Iterable[traceback.FrameSummary]) -> str:
    own = [
        f"{frame.filename}:{frame.lineno}: in {frame.name}\n    {frame.line}\n"
        for frame in frames
        if frame.filename.startswith(WORKSPACE + os.sep)
        and not frame.filename.startswith(FOLDER)
        and "site-packages" not in frame.filename
    ]
    if len(own) > _MAX_FRAMES:
        own[2 : 3 - _MAX_FRAMES] = ["...\n"]
    return "".join(own)


def _names_for(id: str) -> list[str]:
    """Every target that selects a test: its folders, file, classes, function and full id."""
    path, *names = id.partition("[")[0].split("::") if "::" in id else [id]
    folders = path.split("/")
    return [
        *("/".join(folders[: end + 1]) for end in range(len(folders))),
        *("::".join([path, *names[: end + 1]]) for end in range(len(names))),
        id,
    ]


def _tidy(text: str) -> str:
    return re.sub(rf"(?<![\w.-]){re.escape(WORKSPACE)}/", "", text).strip()


def _shorten(text: str) -> str:
    half = _MAX_DETAIL // 2
    return text if len(text) <= _MAX_DETAIL else f"{text[:half]}\n...\n{text[-half:]}"
