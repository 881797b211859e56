"""Templates, and how values read in them. Everything that they are given is escaped."""

import json
from datetime import UTC
from decimal import Decimal
from typing import Any

from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ferrum.client import FerrumError
from ferrum.client.fields import enum_names
from ferrum.client.json_writer import plain_value
from ferrum.console import figures

_TONES = {
    "good": "done verified finished passed active approved better exited",
    "bad": "error failed refused rejected worse denied timed_out",
    "wait": "awaiting_approval suspect paused blocked pending trial",
    "busy": "planning executing reviewing iterating merging running claimed",
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words.split()}


def environment() -> Environment:
    templates = Environment(
        loader=PackageLoader("ferrum.console"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters |= {
        "arguments": arguments,
        "as_curve": figures.curve,
        "as_plan": figures.plan,
        "count": "{:,}".format,
        "line": line,
        "money": money,
        "tone": tone,
        "visible": figures.visible,
        "when": when,
        "word": word,
    }
    templates.tests["failure"] = lambda value: isinstance(value, FerrumError)
    return templates


def word(message: Message, field: str) -> str:
    """An enum's value, as JSON has it."""
    names = enum_names(message.DESCRIPTOR.fields_by_name[field].enum_type)
    return names.get(getattr(message, field), names[0])


def tone(word: str) -> str:
    return _TONE_OF.get(word, "plain")


def money(amount: str) -> str:
    if not amount:
        return "no price"
    dollars = Decimal(amount)
    return f"${dollars:.4f}" if 0 < dollars < Decimal("0.01") else f"${dollars:,.2f}"


def when(moment: Timestamp) -> Markup:
    """The page's script puts it in the reader's own time zone."""
    time = moment.ToDatetime(UTC)
    return Markup('<time datetime="{}">{}</time>').format(
        time.isoformat(), f"{time:%b %d, %H:%M} UTC"
    )


def line(text: str, most: int = 120) -> str:
    first = text.strip().partition("\n")[0].lstrip("# ")
    return first if len(first) <= most else f"{first[: most - 1]}…"


def arguments(values: Any) -> str:
    plain = {name: plain_value(values[name]) for name in sorted(values)}
    return json.dumps(plain, indent=2, ensure_ascii=False)
