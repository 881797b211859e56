"""Names, words and sources, in the one form in which each is stored."""

import unicodedata
from dataclasses import dataclass
from typing import Any, Self

from sqlalchemy import Row

from ferrum.api.persona.v1 import persona_pb2 as pb
from ferrum.client import CallContext, InvalidArgumentError, LimitExceededError
from ferrum.client.context import OPERATOR
from ferrum.core.times import now

MAX_TEXT = 20_000
"""The limit on `text` in the proto, which a model's draft must keep to as well."""
_MAX_NAME = 100


@dataclass(frozen=True)
class Key:
    """Names an asset. Spellings of a label that read the same are one key."""

    namespace: str
    kind: pb.Kind.ValueType
    name: str

    @classmethod
    def of(cls, namespace: str, kind: pb.Kind.ValueType, name: str) -> Self:
        label = one_line(unicodedata.normalize("NFKC", name).lower())
        if len(label) > _MAX_NAME:
            raise LimitExceededError(
                f"`name` is over {_MAX_NAME} characters with its ligatures spelled out",
                field="name",
            )
        return cls(namespace_named(namespace), kind, _printable(label, "name"))

    @property
    def noun(self) -> str:
        return pb.Kind.Name(self.kind).removeprefix("KIND_").lower()

    def __str__(self) -> str:
        return f"{self.noun} {self.name!r}"


@dataclass(frozen=True)
class Words:
    """All of a version that its author chooses and that agents are served."""

    text: str
    description: str
    said_by: str = ""

    @classmethod
    def stored_in(cls, version: Row[Any]) -> Self:
        return cls(version.text, version.description, version.said_by)


def namespace_named(name: str) -> str:
    return _printable(name or "default", "namespace")


def one_line(text: str) -> str:
    return " ".join(text.split())


def tidy(text: str) -> str:
    """With LF line ends, and no byte order mark or blank ends. Raises InvalidArgumentError."""
    lines = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if not (text := lines.rstrip().lstrip("\n")):
        raise InvalidArgumentError("`text` is blank; give it some words", field="text")
    return text


def source_columns(
    context: CallContext, author: pb.Author.ValueType | None = None
) -> dict[str, object]:
    """What the server knows of a writer. By default the author is the caller."""
    caller = pb.AUTHOR_PERSON if OPERATOR in context.scopes else pb.AUTHOR_AGENT
    return {"author": author or caller, "principal": context.principal, "created_at_us": now()}


def source_in(row: Row[Any]) -> pb.Source:
    source = pb.Source(author=row.author, principal=row.principal, said_by=row.said_by)
    source.created_at.FromMicroseconds(row.created_at_us)
    return source


def _printable(name: str, field: str) -> str:
    if not name.isprintable() or not name.strip():
        raise InvalidArgumentError(
            f"the {field} {name!r} is blank or has a character that can't be printed", field=field
        )
    return name
