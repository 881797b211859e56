"""Request ids, which let a write be sent again."""

from dataclasses import dataclass
from typing import Any, Self

from sqlalchemy import Connection, text

from ferrum.client import InvalidArgumentError
from ferrum.services.graph.plans import arguments
from ferrum.services.graph.plans.tables import insertion

_FIND = text("SELECT arguments, answer FROM plan_requests WHERE request = :request")
_NOTE = text(insertion("plan_requests", "request", "plan_id", "arguments", "answer"))


@dataclass(frozen=True)
class Request:
    """Both are digests, and empty for a call without a request id."""

    request: str = ""
    arguments: str = ""

    @classmethod
    def of(cls, id: str, scope: tuple[str, ...], *given: Any) -> Self:
        """The same id in another scope is another request."""
        if not arguments.text(id, "request_id", optional=True):
            return cls()
        return cls(arguments.digest(id, scope), arguments.digest(*given))

    def earlier_answer(self, sql: Connection) -> str | None:
        if not self.request or (row := sql.execute(_FIND, vars(self)).first()) is None:
            return None
        if row.arguments != self.arguments:
            raise InvalidArgumentError(
                "this `request_id` was used with other arguments; use a new one", field="request_id"
            )
        return str(row.answer)

    def note(self, sql: Connection, plan_id: str, answer: str = "") -> None:
        if self.request:
            sql.execute(_NOTE, vars(self) | {"plan_id": plan_id, "answer": answer})
