"""A workflow's events as a table for people."""

import re
from collections.abc import Iterable

from ferrum.api.team.v1.workflow_pb2 import Event
from ferrum.services.team.record import short

_HEADER = ("#", "Time (UTC)", "Event", "From", "To", "What")
_MARKUP = re.compile(r"[\\`*_<>\[\]|~&]")


def as_markdown(events: Iterable[Event]) -> str:
    rows = [_HEADER, ("---",) * len(_HEADER), *map(_row, events)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _row(event: Event) -> tuple[str, ...]:
    kind, data = event.type.rpartition(".")[2], event.data
    what = kind if kind == event.subject else f"{kind}: {event.subject}"
    time = f"{event.time.ToDatetime():%Y-%m-%d %H:%M:%S}"
    return str(event.sequence), time, *map(_cell, (what, data.sender, data.recipient, data.text))


def _cell(text: str) -> str:
    line = "".join(filter(str.isprintable, short(" ".join(text.split()), 200)))
    return _MARKUP.sub(r"\\\g<0>", line)
