"""Whom a call is charged to."""

import hashlib
import json
from typing import NamedTuple

from sqlalchemy import ColumnElement, Table

from ferrum.client import CallContext
from ferrum.client.context import OPERATOR


class Labels(NamedTuple):
    """In a budget or a filter, an empty label stands for any."""

    run: str = ""
    task: str = ""
    agent: str = ""
    project: str = ""
    token: str = ""

    def given(self) -> dict[str, str]:
        return {name: value for name, value in self._asdict().items() if value}

    def over(self, defaults: "Labels") -> "Labels":
        return defaults._replace(**self.given())

    def covers(self, call: "Labels") -> bool:
        return self.over(call) == call

    def filters(self, table: Table) -> list[ColumnElement[bool]]:
        """The conditions on the calls that these labels cover."""
        return [table.c[name] == value for name, value in self.given().items()]


def labels_of(source: object) -> Labels:
    """From a row or a message."""
    return Labels(*(getattr(source, name, "") for name in Labels._fields))


def principal_named(name: str) -> str:
    name = name.lower()
    return name if name in ("", "local") or name.startswith("token:") else f"token:{name}"


def confinement(context: CallContext) -> str:
    """The only token whose usage and budgets this caller may see; empty if it may see all."""
    unconfined = context.principal == "local" or OPERATOR in context.scopes
    return "" if unconfined else context.principal


def digest(*parts: object) -> str:
    """Stands for values that together would be too long for an index of PostgreSQL's."""
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=16).hexdigest()
