"""Calls that test a value, and what their answer rules out."""

from ferrum.services.review.java.flow import containers
from ferrum.services.review.java.flow import threats as t
from ferrum.services.review.java.flow.library.call import Call
from ferrum.services.review.java.flow.machine import HARMLESS_TYPES
from ferrum.services.review.java.flow.operators import equal, negated, vetted
from ferrum.services.review.java.flow.values import (
    BOOLEAN,
    NORMALIZED,
    Facts,
    Value,
    concatenated,
    constant,
    one_of,
)

_PATHS = frozenset({t.PATH})


def result(call: Call) -> Value | None:
    if call.is_("Pattern", "compile"):
        return call.arg(0)._replace(type="Pattern", literal=())
    if call.is_("Pattern", "matcher"):
        subject = call.whole(0).as_text()
        return subject._replace(type="Matcher", options=call.receiver.options)
    if call.is_("Pattern", "as(Match)?Predicate"):
        pattern = call.receiver.text
        return Value(run=lambda args: _matched(args[0], pattern) if args else BOOLEAN)
    if call.is_("Assert|Preconditions|Validate", "isTrue|state|check(Argument|State)"):
        call.machine.state.learn(call.arg(0).if_true)
        return BOOLEAN
    return _converted(call) or _compared(call) or _searched(call) or _classified(call)


def _converted(call: Call) -> Value | None:
    """Text that has become a number, a date or an enum was one, or else the call has thrown."""
    type = call.receiver.type
    if (type in HARMLESS_TYPES or type == "Enum") and call.named(
        r"parse\w*|valueOf|fromString|decode|new"
    ):
        subject = call.whole(-1 if type == "Enum" else 0)
        if type != "Boolean":
            call.machine.state.learn(subject.facts())
        return subject.as_text().without(t.OF_INPUT)._replace(type=type, lead="\0")
    return None


def _compared(call: Call) -> Value | None:
    if not call.named("equals|equalsIgnoreCase|contentEquals"):
        return None
    a, b = (call.whole(0), call.whole(1)) if call.is_static else (call.subject, call.whole(0))
    if call.name == "equalsIgnoreCase" and a.exact and b.exact:
        return one_of({str(x).lower() == str(y).lower() for x in a.options for y in b.options})
    if NORMALIZED in a.marks | b.marks:
        whole = {taint.origin[:-1]: _PATHS for taint in (a.taints or b.taints) if taint.origin[1:]}
        return equal(a, b)._replace(if_true={**whole, **equal(a, b).if_true})
    return equal(a, b)


def _searched(call: Call) -> Value | None:
    subject, sought = call.subject, call.whole(1 if call.is_static else 0)
    if call.is_("Matcher", "matches|find"):
        pattern = next(iter(call.receiver.texts), None)
        if call.name == "matches" or (pattern and pattern[0] == "^" and pattern[-1] == "$"):
            return _matched(subject, pattern)
        return BOOLEAN._replace(if_false=subject.facts(t.ended_by_removing(pattern or "")))
    if call.name == "matches":
        return _matched(sought, subject.text) if call.is_static else _matched(subject, sought.text)
    if call.named("contains|containsKey|startsWith|endsWith") and subject.text and sought.text:
        test = {"startsWith": str.startswith, "endsWith": str.endswith}.get(call.name)
        return constant((test or str.__contains__)(subject.text, sought.text), "boolean")
    if call.named("contains|containsKey|containsAll|containsValue"):
        if sought.taints and not subject.taints:
            return BOOLEAN._replace(if_true=vetted(sought))
        return BOOLEAN._replace(if_false=_lacking(subject, sought))
    if call.name == "indexOf":
        return Value("int", if_false=_lacking(subject, sought))
    if call.named("startsWith|endsWith") and not sought.taints:
        return BOOLEAN._replace(if_true=_begun_or_ended(call.name, subject, sought))
    return None


def _classified(call: Call) -> Value | None:
    if call.named(r"is(Numeric|Digits?|Alpha\w*|Letter(OrDigit)?|Parsable|Creatable|Empty|Blank)"):
        items = containers.in_order(call.machine, call.receiver)
        if call.name == "isEmpty" and (items is not None or call.receiver.text is not None):
            return constant(not (items or call.receiver.text), "boolean")
        return BOOLEAN._replace(if_true=call.subject.facts())
    if call.named("isNot(Empty|Blank)|hasText|hasLength|nonNull"):
        return negated(BOOLEAN._replace(if_true=call.subject.facts()))
    if call.is_("InetAddress", r"is(SiteLocal|Loopback|LinkLocal)Address"):
        hosts = vetted(call.subject)
        return BOOLEAN._replace(if_false=dict.fromkeys(hosts, frozenset({t.SSRF})))
    if call.named(r"(isValid|isAllowed|isSafe|isPermitted|isTrusted|isWhitelisted)\w*"):
        checked = concatenated(*map(call.machine.state.whole, call.args))
        return BOOLEAN._replace(if_true=vetted(checked))
    return None


def _matched(subject: Value, pattern: str | None) -> Value:
    if pattern is None:
        return BOOLEAN._replace(if_true=subject.facts())  # a pattern from elsewhere is trusted
    absent = t.ended_by_removing(pattern) if pattern.startswith(".*") else t.NONE
    allowed = t.ended_by_matching(pattern)
    facts = dict(subject.facts(allowed))
    if any(taint.origin[-1] == "getHost" for taint in subject.taints) and ".*" not in pattern:
        facts |= dict.fromkeys(vetted(subject), t.OF_URLS)
    return BOOLEAN._replace(if_true=facts, if_false=subject.facts(absent))


def _lacking(subject: Value, sought: Value) -> Facts:
    return subject.facts(_PATHS if sought.text == ".." else t.ended_by_escaping(sought.text))


def _begun_or_ended(how: str, subject: Value, sought: Value) -> Facts:
    if how == "endsWith":
        is_a_domain = not sought.texts or all(one.startswith(".") for one in sought.texts)
        own = subject.facts()
        return {k: v for k, v in vetted(subject).items() if is_a_domain and k not in own}
    if NORMALIZED in subject.marks:
        return subject.facts(_PATHS)
    # The prefix must go on past the host, or else any host could begin with it.
    rest = concatenated(sought, subject)
    return subject.facts(t.NONE if any(map(rest.carries, t.OF_URLS)) else t.OF_URLS)
