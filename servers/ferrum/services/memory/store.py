"""The server's database and corpus, and how its rows and messages correspond."""

import hashlib
import json
import secrets
from collections.abc import Callable
from typing import Any, TypeVar

from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp
from sqlalchemy import RowMapping

from ferrum.client import to_json
from ferrum.core.database import Database, Transaction
from ferrum.core.settings import Settings
from ferrum.core.times import microseconds, timestamp
from ferrum.engines.retrieval import Corpus
from ferrum.services.memory.migrations import MIGRATIONS

T = TypeVar("T")
M = TypeVar("M", bound=Message)


class Store:
    def __init__(self, settings: Settings) -> None:
        self.database = Database(settings, "memory", MIGRATIONS)
        self.corpus = Corpus(self.database, settings)

    async def read(self, work: Callable[[Transaction], T]) -> T:
        return await self.database.read(work)

    async def write(self, work: Callable[[Transaction], T]) -> T:
        return await self.database.write(work)

    def close(self) -> None:
        self.corpus.close()
        self.database.close()


def to_row(message: Message) -> dict[str, Any]:
    """A column for each field. A time is in microseconds, under its name with `_us`.

    Any other message is JSON, and an unset `optional` field is null.
    """
    row: dict[str, Any] = {}
    for name, field in message.DESCRIPTOR.fields_by_name.items():
        value = getattr(message, name)
        if isinstance(value, Timestamp):
            row[f"{name}_us"] = microseconds(value, name) if message.HasField(name) else None
        elif field.has_presence and not message.HasField(name):
            row[name] = None
        elif isinstance(value, Message):
            row[name] = to_json(value)
        else:
            row[name] = list(value) if field.is_repeated else value
    return row


def from_row(row: RowMapping, kind: type[M]) -> M:
    fields: dict[str, Any] = {}
    for name in kind.DESCRIPTOR.fields_by_name:
        if name in row:
            fields[name] = row[name]
        elif (moment := row.get(f"{name}_us")) is not None:
            fields[name] = timestamp(moment)
    return kind(**fields)


def new_id(noun: str) -> str:
    return f"{noun}-{secrets.token_hex(8)}"


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
