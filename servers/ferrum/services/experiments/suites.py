"""Suites: the bundled one, and files with an exercise on each line."""

import json
import os
import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path

from ferrum.api.agent.v1.exercise_pb2 import Exercise
from ferrum.client import (
    CallContext,
    FerrumError,
    InvalidArgumentError,
    LimitExceededError,
    PermissionDeniedError,
    from_json,
)
from ferrum.core.text import read_document

BUNDLED = "conventions"
MAX_EXERCISES = 2000
_MAX_MIB = 12
_DOMAINS = ("hotel", "depot", "weather", "playlist")
_PYTEST = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -q"
_TASK_TEST, _HOUSE_TEST = "tests/test_task.py", "tests/test_house.py"


def load(name: str, folder: Path, context: CallContext) -> list[Exercise]:
    if name.lower() == BUNDLED:
        return bundled()
    if not context.reaches(file := Path(os.path.realpath(folder / name))):
        raise PermissionDeniedError(
            f"the suite {name} is outside the workspace roots; move it into one", field="suite"
        )
    return read(file)


def bundled() -> list[Exercise]:
    return [exercise for domain in _DOMAINS for exercise in _conventions(domain)]


def read(file: Path) -> list[Exercise]:
    exercises = []
    for number, line in enumerate(read_document(file, _MAX_MIB).split("\n"), start=1):
        try:
            if line.strip():
                exercises.append(_exercise(json.loads(line)))
        except (ValueError, RecursionError, FerrumError) as error:
            raise InvalidArgumentError(f"line {number} of {file}: {error}", field="suite") from None
        if len(exercises) > MAX_EXERCISES:
            raise LimitExceededError(
                f"{file} has more than {MAX_EXERCISES:,} exercises; split it", field="suite"
            )
    if not exercises:
        raise InvalidArgumentError(f"{file} has no exercise; write one on each line", field="suite")
    require_distinct(exercises)
    return exercises


def require_distinct(exercises: Sequence[Exercise]) -> None:
    for id, uses in Counter(exercise.id for exercise in exercises).items():
        if uses > 1:
            raise InvalidArgumentError(
                f"{uses} exercises have the id {id!r}; give each its own", field="suite"
            )


def _exercise(row: object) -> Exercise:
    if not isinstance(row, dict):
        raise ValueError("it must be an object with `id` and `text`")
    exercise = from_json(row, Exercise)
    if not (exercise.id and exercise.text.strip()):
        raise ValueError("it needs an `id` and a `text`")
    return exercise


def _conventions(domain: str) -> Iterator[Exercise]:
    """A task that is learned from breaks the house test in the open; a probe has it held out."""
    text = resources.files(__package__).joinpath(BUNDLED, f"{domain}.toml").read_text("utf-8")
    suite = tomllib.loads(text)
    for task in suite["tasks"]:
        house = f"{suite['files'][_HOUSE_TEST]}\n\n{task['house']}"
        fields = {
            "id": f"{domain}-{task['id']}",
            "text": task["text"],
            "domain": domain,
            "role": task["role"],
            "files": suite["files"] | {_TASK_TEST: task["test"], _HOUSE_TEST: house},
            "tests": [_TASK_TEST],
            "check": f"{_PYTEST} {_HOUSE_TEST}" if task["role"] == "probe" else "",
            "look_at": [task["source"]],
        }
        yield from_json(fields, Exercise)
