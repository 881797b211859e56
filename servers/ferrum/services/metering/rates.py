"""Rates, and what a call costs at them."""

import re
from dataclasses import dataclass, fields
from typing import Self

from ferrum.api.metering.v1 import metering_pb2 as pb
from ferrum.client import InvalidArgumentError
from ferrum.services.metering import money
from ferrum.services.metering.usage import Usage

PLACES = 6
_HIGHEST = 10_000 * 10**PLACES
# What a name may have after the model's: a release's date, and Bedrock's version.
_RELEASE = re.compile(r"([-@](20\d{6}|20\d\d-\d\d-\d\d|latest))?(-v1|-v\d:\d)?$")


def names_of(model: str) -> tuple[str, str]:
    """The names under which a model's price may be: its own, and that without its release."""
    return model.lower(), _RELEASE.sub("", model.lower(), count=1)


@dataclass(frozen=True)
class Rates:
    """Microdollars for a million tokens, which is picodollars for one. None is no price."""

    input: int
    output: int | None
    cache_read: int
    cache_write: int
    cache_write_1h: int
    web_search: int | None
    """For a thousand, as is `request`."""
    request: int | None

    @classmethod
    def of(cls, given: dict[str, int]) -> Self:
        """Where the cache has no rate of its own, its tokens are input like any other."""
        write = given.get("cache_write", given["input"])
        return cls(
            input=given["input"],
            output=given.get("output"),
            cache_read=given.get("cache_read", given["input"]),
            cache_write=write,
            cache_write_1h=given.get("cache_write_1h", write),
            web_search=given.get("web_search"),
            request=given.get("request"),
        )

    @classmethod
    def from_message(cls, message: pb.Rates) -> Self:
        texts = {"input": ""} | {field.name: text for field, text in message.ListFields()}
        given = {name: money.parse(text, PLACES, name) for name, text in texts.items()}
        for name, rate in given.items():
            if rate > _HIGHEST:
                raise InvalidArgumentError(
                    f"`{name}` is {texts[name]}; a rate is at most $10000 for a million tokens",
                    field=name,
                )
        return cls.of(given)

    def to_message(self) -> pb.Rates:
        known = {name: rate for name, rate in vars(self).items() if rate is not None}
        return pb.Rates(**{name: money.show(rate, PLACES) for name, rate in known.items()})

    def cost(self, usage: Usage) -> int | None:
        """In picodollars. None if something was used that has no rate."""
        parts = (
            (usage.input_tokens, self.input),
            (usage.cache_read_tokens, self.cache_read),
            (usage.cache_write_tokens - usage.cache_write_1h_tokens, self.cache_write),
            (usage.cache_write_1h_tokens, self.cache_write_1h),
            (usage.output_tokens, self.output),
            (usage.web_searches * 1000, self.web_search),
            (1000, self.request or 0),
        )
        if any(count and rate is None for count, rate in parts):
            return None
        return sum(count * (rate or 0) for count, rate in parts)

    def ceiling(self, bound: Usage) -> int | None:
        """The cost if all input went at the dearest rate, whatever the cache did with it."""
        dearest = max(self.input, self.cache_read, self.cache_write, self.cache_write_1h)
        cost = self.cost(bound)
        return None if cost is None else cost + bound.input_tokens * (dearest - self.input)


FREE = Rates.of(dict.fromkeys((field.name for field in fields(Rates)), 0))


@dataclass(frozen=True)
class Tariff:
    """A model's rates, which may change with the length of the prompt."""

    source: str
    tiers: dict[int, Rates]
    """By the length above which they apply, to all of the call. The first is for 0."""

    def reachable(self, prompt_tokens: int) -> list[Rates]:
        """The rates of prompts up to this long. The last are its own."""
        return [self.tiers[start] for start in sorted(self.tiers) if start < max(prompt_tokens, 1)]
