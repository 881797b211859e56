"""The base of the protocol's objects, and the smallest of them."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from ferrum.services.payments.ap2.clock import instant
from ferrum.services.payments.ap2.refusal import RefusedError, quoted


def _is_a_time(text: str) -> str:
    try:
        instant(text)
    except (ValueError, OverflowError):
        raise ValueError("it must be an ISO 8601 date or time") from None
    return text


IsoTime = Annotated[str, AfterValidator(_is_a_time)]


class Model(BaseModel):
    """Nothing is converted, so "5" and 5.0 are no integers. Unknown members are kept."""

    model_config = ConfigDict(strict=True, frozen=True, extra="allow", defer_build=True)

    @classmethod
    def read(cls, claims: Any) -> Self:
        """Raises RefusedError."""
        try:
            return cls.model_validate(claims)
        except ValidationError as error:
            first = error.errors(include_url=False)[0]
            place = ".".join(map(str, first["loc"])) or "the whole"
            problem = "it must be an object" if first["type"] == "model_type" else first["msg"]
            raise RefusedError("schema", f"{quoted(place)} is wrong: {problem}") from error

    def claims(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)


class Merchant(Model):
    id: str
    name: str
    website: str | None = None

    def same_as(self, other: Self) -> bool:
        if self.id and other.id:
            return self.id == other.id
        own = (self.name, self.website)
        return all(own) and own == (other.name, other.website)

    def __str__(self) -> str:
        website = f", {quoted(self.website)}" if self.website else ""
        return f"{quoted(self.name)} (id {quoted(self.id)}{website})"


class Instrument(Model):
    """A card or an account."""

    id: str
    type: str
    description: str | None = None

    def same_as(self, other: Self) -> bool:
        return (self.id, self.type) == (other.id, other.type)

    def __str__(self) -> str:
        described = f"{quoted(self.description)} " if self.description else ""
        return f"{described}(type {quoted(self.type)}, id {quoted(self.id)})"


class Pisp(Model):
    """A payment initiation service provider."""

    legal_name: str
    brand_name: str
    domain_name: str

    def same_as(self, other: Self) -> bool:
        return all(getattr(self, name) == getattr(other, name) for name in Pisp.model_fields)

    def __str__(self) -> str:
        return f"{quoted(self.brand_name)} ({quoted(self.legal_name)}, {quoted(self.domain_name)})"


class Item(Model):
    id: str
    title: str

    def __str__(self) -> str:
        return f"{quoted(self.title)} (id {quoted(self.id)})"
