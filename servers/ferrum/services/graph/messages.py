"""The graph's results as messages, and messages as its arguments."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import is_dataclass
from datetime import datetime
from typing import Any, TypeVar

from google.protobuf.message import Message

from ferrum.api.graph.v1 import graph_pb2, plans_pb2
from ferrum.client import LimitExceededError, from_json
from ferrum.client.channel import MAX_MESSAGE_BYTES
from ferrum.services.graph.plans import NewStep
from ferrum.services.graph.query import Result, plain

M = TypeVar("M", bound=Message)
Table = TypeVar("Table", graph_pb2.QueryResponse, graph_pb2.WriteResponse)


def message(kind: type[M], **fields: Any) -> M:
    """A dataclass stands for the message whose fields have the same names."""
    return from_json(_as_json(fields), kind)


def table(kind: type[Table], result: Result, **fields: Any) -> Table:
    """The result, with as many of its rows as a message holds."""
    # With `truncated` set, so that there is room for it.
    response = message(kind, columns=result.columns, truncated=True, **fields)
    size = response.ByteSize()
    for row in result.rows:
        one = message(kind, rows=[plain(row)])
        if (size := size + one.ByteSize()) > MAX_MESSAGE_BYTES:
            if not response.rows:
                raise LimitExceededError(
                    "the first row alone is over the 16 MiB of a result; return less in each"
                )
            return response
        response.MergeFrom(one)
    response.truncated = result.truncated
    return response


def new_steps(steps: Iterable[plans_pb2.NewStep]) -> list[NewStep]:
    return [NewStep(step.key, step.title, step.after) for step in steps]


def dependencies(entries: Iterable[plans_pb2.Dependency]) -> dict[str, list[str]]:
    after: dict[str, list[str]] = defaultdict(list)
    for entry in entries:
        after[entry.key].extend(entry.after)
    return after


def _as_json(value: Any) -> Any:
    match value:
        case dict():
            return {key: _as_json(item) for key, item in value.items()}
        case list() | tuple():
            return [_as_json(item) for item in value]
        case float() if not math.isfinite(value):
            return json.dumps(value)  # "NaN", "Infinity" or "-Infinity": JSON has no such numbers
        case datetime():
            return value.isoformat()
    return _as_json(vars(value)) if is_dataclass(value) else value
