"""One run from one entry into the code. How each kind of node is run is given to it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count

from tree_sitter import Node

from ferrum.services.review.engine.findings import Hit, Step, place_of
from ferrum.services.review.java.flow.classes import Class, Classes
from ferrum.services.review.java.flow.state import State
from ferrum.services.review.java.flow.threats import OF_INPUT
from ferrum.services.review.java.flow.values import BUILT, UNKNOWN, Value
from ferrum.services.review.java.syntax import element_name, type_name
from ferrum.services.review.java.unit import Unit

Evaluator = Callable[["Machine", Node], Value | None]

RESPONSE_BODY = "the response's body"
"""A type that no class has, for a writer or a stream that leads to the browser."""
HARMLESS_TYPES = frozenset(
    {"int", "long", "short", "boolean", "double", "float", "void", "Number", "UUID", "Locale"}
    | {"Integer", "Long", "Short", "Boolean", "Double", "Float", "BigDecimal", "BigInteger"}
    | {"Date", "Instant", "Duration", "LocalDate", "LocalDateTime", "LocalTime", "YearMonth"}
    | {"ZonedDateTime", "OffsetDateTime", "Pageable", "Sort", "Timestamp"}
)
MAX_STEPS = 100_000

_STEPS_WITH_CALLS = MAX_STEPS // 4
_STEPS_WITHOUT_INPUT = 300
"""Constants seldom come from far, so where no request is taken, calls are followed less."""
_MAX_CALL_DEPTH = 12
_NO_CONTENTS = HARMLESS_TYPES | {"String", "char", "byte"}


class TooLongError(Exception):
    """The run has used up its steps."""


@dataclass
class Exit:
    """A loop, a switch or a labelled block, with the ways that have jumped out of it so far."""

    label: str = ""
    kind: str = "loop"
    breaks: list[State] = field(default_factory=list)
    continues: list[State] = field(default_factory=list)
    yields: list[Value] = field(default_factory=list)


@dataclass
class Frame:
    owner: Class
    this: Value
    code: Node
    """The method or the lambda."""
    types: dict[str, Node] = field(default_factory=dict)
    returns: list[tuple[State, Value, Node]] = field(default_factory=list)
    exits: list[Exit] = field(default_factory=list)


class Machine:
    def __init__(
        self, classes: Classes, evaluators: Mapping[str, Evaluator], frame: Frame, takes_input: bool
    ) -> None:
        self.classes, self._evaluators = classes, evaluators
        self._takes_input = takes_input
        self.state, self.frames = State(), [frame]
        self.thrown: list[State] = []
        self.hits: list[Hit] = []
        self.awaited: Node | None = None
        """It becomes None when the run reaches it."""
        self._steps, self._refs = 0, count(1)

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def unit(self) -> Unit:
        return self.frames[-1].owner.unit

    def run(self, node: Node) -> Value:
        """A statement or an expression."""
        if not self.state.reached:
            return UNKNOWN
        self.spend(1)
        if self.awaited and node == self.awaited:
            self.awaited = None
        evaluator = self._evaluators.get(node.type)
        return (evaluator(self, node) if evaluator else None) or UNKNOWN

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise TooLongError

    def may_enter(self, code: Node) -> bool:
        steps = _STEPS_WITH_CALLS if self._takes_input else _STEPS_WITHOUT_INPUT
        roomy = self._steps < steps and len(self.frames) < _MAX_CALL_DEPTH
        return roomy and all(frame.code != code for frame in self.frames[1:])

    @contextmanager
    def within(self, frame: Frame, locals: dict[str, Value]) -> Iterator[None]:
        outer, self.state.locals = self.state.locals, locals
        self.frames.append(frame)
        yield
        self.frames.pop()
        self.state.locals = outer

    def step(self, node: Node, note: str) -> Step:
        return Step(place_of(self.unit, node), note)

    def passed(self, value: Value, node: Node, note: str) -> Value:
        return value.via(self.step(node, note)) if value.taints else value

    def whole(self, value: Value) -> Value:
        return self.state.settled(self.state.whole(value))

    def new(self, type: str, cell: Mapping[object, Value] | None = None) -> Value:
        self.state.heap[ref := next(self._refs)] = cell or {}
        return Value(type, self.unit, refs=(ref,), marks=frozenset({BUILT}))

    def class_of(self, value: Value) -> Class | None:
        near = self._takes_input or self.classes.is_cheap(value.type, self.unit)
        return self.classes.named(value.type, value.home) if near else None

    def typed(self, value: Value, type: Node, home: Unit | None = None) -> Value:
        """As it is once a variable of that type holds it."""
        return self.as_type(value, type_name(type), element_name(type), home or self.unit)

    def as_type(self, value: Value, name: str, element: str, home: Unit | None) -> Value:
        if name in ("", "var", "Object") or (len(name) == 1 and name.isupper()):
            return value
        if value.carries_input and self._is_harmless(element or name, home):
            value = value.without(OF_INPUT)
        if BUILT in value.marks or value.type == RESPONSE_BODY:
            return value._replace(element=value.element or element)
        refs = value.refs or (() if name in _NO_CONTENTS else (next(self._refs),))
        return value._replace(type=name, element=element, home=home, refs=refs)

    def _is_harmless(self, type: str, home: Unit | None) -> bool:
        if type in HARMLESS_TYPES:
            return True
        found = self.classes.named(type, home)
        return found is not None and found.node.type == "enum_declaration"
