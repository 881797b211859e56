"""Work that survives the death of its process, and is shared among those that live.

A server's own tables say what is unfinished, and the queues only say who works it when. So whatever
becomes of a queue can be mended from those tables. Only `queues` loads DBOS.
"""

from collections.abc import Callable, Coroutine
from typing import NamedTuple

FETCHES, COMMANDS = "relay-fetch", "relay-compute"
TURNS, ENDINGS, WEBHOOKS = "team", "team-endings", "team-webhooks"
LANES = (FETCHES, COMMANDS, TURNS, ENDINGS, WEBHOOKS)
"""DBOS must know them all before any server opens its own."""


class Lane(NamedTuple):
    """A kind of work."""

    work: Callable[[str], Coroutine[object, object, None]]
    """Gets a key. It may run twice for one, even at the same time, and must be safe if it does."""
    at_once: int
    """In each process."""


class Due(NamedTuple):
    """A piece of work that is unfinished."""

    lane: str
    key: str
    node: str
    """Where it was submitted."""
    travels: bool
    """Whether another process than that node's daemon can do it."""
    delay: float = 0
