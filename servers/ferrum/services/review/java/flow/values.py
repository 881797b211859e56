"""What is known of a value: its type, the constants it may be, and the inputs that are in it."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from types import MappingProxyType
from typing import NamedTuple

from ferrum.services.review.engine.findings import Step
from ferrum.services.review.java.flow.threats import (
    ATTRIBUTE,
    NONE,
    OF_INPUT,
    OF_URLS,
    OPERAND,
    XPATH,
    XSS,
    Threats,
)
from ferrum.services.review.java.unit import Unit

Constant = str | int | float | bool | None
Origin = tuple[object, ...]
"""Names an input. A part of one, such as a field, has the whole's origin and one more item."""
Facts = Mapping[Origin, Threats]
"""What checks have ruled out, for inputs and all their parts."""

NO_FACTS: Facts = MappingProxyType({})
SOME_TEXT = "\0"
"""In a `lead`, text that is neither known nor an input."""

BUILT = "built"
"""The mark of an object whose `new` was seen, so that its type is exact."""
CLASS = "class"
"""Of a class's name, before a static member."""
NORMALIZED = "normalized"
HTML, NOT_HTML = "html", "not html"

_MAX_OPTIONS, _MAX_TAINTS, _MAX_TEXT, _MAX_STEPS = 8, 8, 2000, 24
_HOST_IS_FIXED = re.compile(r"(\w+://[^/?#]+|\0(?!:/)[^/?#]*)[/?#]|/[^/\\]|[\w.-]+/[^/]")
_CONTEXTS = (
    (re.compile(r' [\w-]+="[^"<>]*\Z'), ATTRIBUTE, XSS),
    (re.compile(r"(@[\w-]+|\[[\w()]+) ?[=<>]+ ?\Z"), OPERAND, XPATH),
)
_MARKUP = re.compile(r"<[A-Za-z/!]")


class Taint(NamedTuple):
    origin: Origin
    threats: Threats
    trail: tuple[Step, ...]
    encoded: Threats = NONE
    """Those that decoding would bring back."""
    assumed: bool = False
    """It is a parameter, which may or may not be an input."""


class Value(NamedTuple):
    type: str = ""
    home: Unit | None = None
    """The file that names the type, whose imports say which class that is."""
    element: str = ""
    """The type of what it holds."""
    options: tuple[Constant, ...] = ()
    exact: bool = False
    """Whether it can be nothing but its options."""
    taints: tuple[Taint, ...] = ()
    refs: tuple[int, ...] = ()
    """The objects in the heap that it may be."""
    lead: str = SOME_TEXT
    """Its text before the first input."""
    marks: frozenset[str] = frozenset()
    literal: tuple[Step, ...] = ()
    """Where its pieces are written out in the code, if they are."""
    if_true: Facts = NO_FACTS
    if_false: Facts = NO_FACTS
    tail: str = ""
    """The end of its text, if that is known."""
    run: Callable[[Sequence["Value"]], "Value"] | None = None
    """Calls it, if it is a lambda."""

    @property
    def is_constant(self) -> bool:
        return self.exact and len(self.options) == 1

    @property
    def text(self) -> str | None:
        known = self.options[0] if self.is_constant else None
        return known if isinstance(known, str) else None

    @property
    def number(self) -> int | None:
        known = self.options[0] if self.is_constant else None
        return known if isinstance(known, int) else None

    @property
    def texts(self) -> list[str]:
        return [option for option in self.options if isinstance(option, str)]

    @property
    def carries_input(self) -> bool:
        return any(not taint.assumed for taint in self.taints)

    def may_be(self, option: Constant) -> bool:
        return not self.exact or option in self.options

    def carries(self, threat: str) -> bool:
        return any(threat in taint.threats for taint in self.taints)

    def without(self, threats: Threats) -> "Value":
        kept = (t._replace(threats=t.threats - threats) for t in self.taints)
        return self._replace(taints=tuple(t for t in kept if t.threats or t.encoded))

    def via(self, step: Step) -> "Value":
        taints = (t._replace(trail=(*t.trail[: _MAX_STEPS - 1], step)) for t in self.taints)
        return self._replace(taints=tuple(taints))

    def as_text(self) -> "Value":
        """What anything made from it inherits."""
        marks = self.marks & {HTML, NOT_HTML}
        return Value(taints=self.taints, lead=self.lead, marks=marks, tail=self.tail)

    def part(self, name: object) -> "Value":
        """A piece of it. To check a piece says nothing of the whole."""
        taints = tuple(t._replace(origin=(*t.origin[:8], name)) for t in self.taints)
        return self.as_text()._replace(taints=taints)

    def facts(self, threats: Threats = OF_INPUT) -> Facts:
        """That its inputs can't do these kinds of harm."""
        return {taint.origin: threats for taint in self.taints} if threats else NO_FACTS


UNKNOWN = Value()
BOOLEAN = Value("boolean")
NULL = Value(options=(None,), exact=True)


def constant(known: Constant, type: str = "") -> Value:
    if not isinstance(known, str):
        return Value(type, options=(known,), exact=True)
    marks = frozenset({HTML} if _MARKUP.search(known) else ())
    options = (known,) if len(known) <= _MAX_TEXT else ()
    return Value(
        type or "String",
        options=options,
        exact=bool(options),
        lead=known[:200],
        marks=marks,
        tail=known[-40:],
    )


def one_of(options: Iterable[Constant], type: str = "") -> Value:
    return either(*(constant(option, type) for option in options))


def either(*values: Value) -> Value:
    return reduce(_either, values) if values else UNKNOWN


def _either(a: Value, b: Value) -> Value:
    if a is b:
        return a
    options = tuple(dict.fromkeys(a.options + b.options))
    typed = b if a.options == (None,) or (b.taints and not a.taints and b.type) else a
    return Value(
        typed.type or b.type,
        typed.home if typed.type else b.home,
        a.element or b.element,
        options[:_MAX_OPTIONS],
        a.exact and b.exact and len(options) <= _MAX_OPTIONS,
        _united(a.taints, b.taints),
        tuple(dict.fromkeys(a.refs + b.refs))[:_MAX_OPTIONS],
        typed.lead,
        a.marks | b.marks,
        tuple(dict.fromkeys(a.literal + b.literal))[:_MAX_STEPS],
        _known_if(True, a, b),
        _known_if(False, a, b),
        typed.tail,
        a.run or b.run,
    )


def _known_if(outcome: bool, a: Value, b: Value) -> Facts:
    these, those = (a.if_true, b.if_true) if outcome else (a.if_false, b.if_false)
    if not a.may_be(outcome) or not b.may_be(outcome):
        return these if a.may_be(outcome) else those
    return common(these, those)


def concatenated(*values: Value) -> Value:
    return reduce(_concatenated, values) if values else constant("")


def _concatenated(a: Value, b: Value) -> Value:
    if b.taints and _HOST_IS_FIXED.match(a.lead):
        b = b.without(OF_URLS)
    for context, rest, threat in _CONTEXTS if b.taints and not b.lead else ():
        if context.search(a.tail):
            again = (
                t._replace(threats=t.threats | {threat}) if rest in t.threats else t
                for t in b.taints
            )
            b = b._replace(taints=tuple(again))
    options: tuple[Constant, ...] = ()
    if a.exact and b.exact:
        options = tuple(_written(x) + _written(y) for x in a.options for y in b.options)
    exact = 0 < len(options) <= _MAX_OPTIONS and all(len(str(x)) <= _MAX_TEXT for x in options)
    return Value(
        "String",
        options=options if exact else (),
        exact=exact,
        taints=_united(a.taints, b.taints),
        lead=a.lead if a.taints else (a.lead + b.lead)[:200],
        marks=(a.marks | b.marks) & {HTML, NOT_HTML},
        literal=(a.literal + b.literal)[:_MAX_STEPS] if exact else (),
        tail=(a.tail + b.tail)[-40:] if b.exact else b.tail,
    )


def _written(option: Constant) -> str:
    if option is None or isinstance(option, bool):
        return {None: "null", True: "true", False: "false"}[option]
    return str(option)


def _united(these: tuple[Taint, ...], those: tuple[Taint, ...]) -> tuple[Taint, ...]:
    if not (these and those):
        return these or those
    found: dict[tuple[Origin, Threats], Taint] = {}
    for taint in these + those:
        found.setdefault((taint.origin, taint.threats), taint)
    if len(found) <= _MAX_TAINTS:
        return tuple(found.values())
    return tuple(sorted(found.values(), key=lambda taint: -len(taint.threats))[:_MAX_TAINTS])


def ruled_out(facts: Facts, origin: Origin) -> Threats:
    return NONE.union(*(facts.get(origin[:n], NONE) for n in range(1, len(origin) + 1)))


def common(these: Facts, those: Facts) -> Facts:
    if these is those or not (these and those):
        return these and those
    both = {one: ruled_out(these, one) & ruled_out(those, one) for one in (*these, *those)}
    return {origin: threats for origin, threats in both.items() if threats}


def combined(these: Facts, those: Facts) -> Facts:
    if not (these and those):
        return these or those
    return {one: these.get(one, NONE) | those.get(one, NONE) for one in (*these, *those)}
