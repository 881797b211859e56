"""One run of a query: its graph, its parameters, and the time and memory that it has left."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from time import monotonic, time_ns
from typing import Any, Self, TypeVar

from ferrum.client import DeadlineExceededError, LimitExceededError
from ferrum.services.graph.elements import Edge, Node, Path
from ferrum.services.graph.query.errors import QueryError, Reason
from ferrum.services.graph.query.values import order_key
from ferrum.services.graph.views import View

MAX_VALUE_BYTES = 64 << 20
MAX_HELD_BYTES = 256 << 20
MAX_NESTING = 64
ITEM_BYTES = 40

_CONTAINER_BYTES = 200
_SMALL_BYTES = 4096
# Rows and sort keys wrap values that are within the limit in further levels.
_WRAPPING = MAX_NESTING + 4
_FLAT = frozenset({type(None), bool, int, float})

T = TypeVar("T")


class Run:
    __slots__ = (
        "_deadline",
        "_latest",
        "_now",
        "_timeout",
        "around",
        "deleted",
        "held",
        "parameters",
        "view",
    )

    def __init__(self, view: View, parameters: Mapping[str, Any], timeout: float) -> None:
        self.view = view
        self.parameters = parameters
        self.deleted: set[tuple[type, int]] = set()
        self.around: dict[str, Row] = {}
        """For each subquery, the row that it is being run for."""
        self.held = 0
        self._latest: dict[object, int] = {}
        self._now = 0
        self._timeout = timeout
        self._deadline = monotonic() + timeout

    def tick(self) -> None:
        if monotonic() > self._deadline:
            raise DeadlineExceededError(
                f"the query was stopped after {self._timeout:g} s; start from a label and a "
                "property, bound its paths like *1..5, or give it more time"
            )

    def timestamp(self) -> int:
        """In milliseconds, and the same throughout the query."""
        self._now = self._now or time_ns() // 10**6
        return self._now

    def key(self, values: list[Any]) -> tuple[Any, ...]:
        """To sort or group by. Values may share one list, and their keys each have a copy of it."""
        if len(values) > 1:
            weigh(values, MAX_VALUE_BYTES, -_WRAPPING)
        return tuple(map(order_key, values))

    def made(self, maker: object, value: T) -> T:
        """Account for a new value. Unless a `Holding` keeps it, it lasts until its maker's next."""
        if (size := weigh(value)) > _SMALL_BYTES:
            self.charge(size - self._latest.get(maker, 0))
            self._latest[maker] = size
        return value

    def charge(self, size: int) -> None:
        self.held += size
        if self.held > MAX_HELD_BYTES:
            raise LimitExceededError(
                f"the query needs more than {MAX_HELD_BYTES >> 20} MiB of memory; "
                "match fewer rows before it sorts, groups, collects or writes"
            )

    def alive(self, element: Node | Edge) -> None:
        if (type(element), element.id) in self.deleted:
            noun = type(element).__name__.lower()
            raise QueryError(
                Reason.DELETED_ENTITY_ACCESS, f"the query uses a {noun} that it deleted"
            )


Row = dict[str, Any]
"""Never changed once it has been passed on."""
Evaluate = Callable[[Row, Run], Any]
Step = Callable[[Iterable[Row], Run], Iterable[Row]]


def chained(steps: Sequence[Step]) -> Step:
    def whole(rows: Iterable[Row], run: Run) -> Iterable[Row]:
        for step in steps:
            rows = step(rows, run)
        return rows

    return whole


class Holding:
    """The memory of what a step keeps, until the end of a `with` block."""

    __slots__ = ("_run", "_size")

    def __init__(self, run: Run) -> None:
        self._run, self._size = run, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._run.held -= self._size

    def keep(self, value: T) -> T:
        self.reserve(weigh(value, MAX_HELD_BYTES, -_WRAPPING))
        return value

    def drop(self, value: object) -> None:
        self.reserve(-weigh(value, MAX_HELD_BYTES, -_WRAPPING))

    def reserve(self, size: int) -> None:
        self._size += size
        self._run.charge(size)
        self._run.tick()


def check_size(size: int, limit: int = MAX_VALUE_BYTES) -> None:
    if size > limit:
        raise LimitExceededError(f"the query makes a value of more than {limit >> 20} MiB")


def weigh(value: Any, limit: int = MAX_VALUE_BYTES, depth: int = 0) -> int:
    """About its bytes. What it holds twice counts twice, as that is the work of reading it."""
    kind = type(value)
    if kind in _FLAT:
        return ITEM_BYTES
    if kind is str:
        size = 2 * ITEM_BYTES + len(value) * (1 if value.isascii() else 4)
        check_size(size, limit)
        return size
    if depth > MAX_NESTING:
        raise LimitExceededError(f"lists and maps may nest {MAX_NESTING} deep")
    if kind is Node or kind is Edge:
        return _CONTAINER_BYTES + weigh(value.properties, limit)
    if kind is Path:
        value = value.nodes + value.edges
    size = _CONTAINER_BYTES
    for item in value.values() if kind is dict else value:
        size += ITEM_BYTES if type(item) in _FLAT else weigh(item, limit, depth + 1)
        if size > limit:
            check_size(size, limit)
    return size
