"""What a role is asked. As JSON, it is the body of a message."""

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from ferrum.client import InvalidArgumentError


@dataclass(frozen=True, kw_only=True)
class Request:
    id: str
    """The same if it is sent again."""
    role: str
    type: str
    instructions: str
    schema: dict[str, Any]
    """What the reply must fit."""
    advice: str = ""
    """The role's prompt, and what it is told besides its task."""
    base: str = ""
    patch: str = ""
    """The work starts from the commit `base`, with this applied."""
    parcel: str = ""
    """That commit, for a worker that shares the database."""
    tests: list[str] = field(default_factory=list)
    lessons: list[str] = field(default_factory=list)
    run: str = ""
    task: str = "task"
    """These two are its labels in the ledger."""
    seconds: float = 3600

    @property
    def is_for_code(self) -> bool:
        return "patch" in self.schema.get("properties", ())

    @property
    def text(self) -> str:
        return "\n\n".join(filter(None, [self.advice, self.instructions]))

    @property
    def question(self) -> str:
        """For an agent that can't be held to a schema."""
        return f"{self.text}\n\nAnswer with JSON that fits this schema: {json.dumps(self.schema)}"

    def under(self, task: str) -> Self:
        """Another team's request, with a label and an id of this one's."""
        return replace(self, id=task, task=task, lessons=[])

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    def _check(self) -> None:
        """JSON can hold what no message can. Raises ValueError."""
        as_bytes(self.patch)
        json.dumps(asdict(replace(self, patch="")), ensure_ascii=False).encode()
        if any("\0" in label for label in (self.id, self.role, self.run, self.task)):
            raise ValueError("an id or a label holds NUL")
        if not isinstance(self.schema.get("properties", {}), dict):
            raise ValueError("the `properties` of its schema are no object")

    @classmethod
    def from_json(cls, body: str | bytes) -> Self:
        try:
            fields = json.loads(body)
            request = TypeAdapter(cls).validate_python(fields)
            request._check()
        except (ValidationError, ValueError, RecursionError) as error:
            cause = " ".join(str(error).split())[:300]
            raise InvalidArgumentError(
                f"that is no request of a team: {cause}", field="request"
            ) from None
        return request


def as_text(patch: bytes) -> str:
    """A file in another encoding comes through JSON unharmed."""
    return patch.decode(errors="surrogateescape")


def as_bytes(patch: str) -> bytes:
    return patch.encode(errors="surrogateescape")
