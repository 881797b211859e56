"""A call of which nothing is known passes on what it was given, unless its name says otherwise."""

import re

from ferrum.services.review.java.flow import containers, randomness
from ferrum.services.review.java.flow.library.call import Call
from ferrum.services.review.java.flow.state import ANYWHERE
from ferrum.services.review.java.flow.threats import OF_INPUT
from ferrum.services.review.java.flow.values import BUILT, UNKNOWN, Value, concatenated, either

_MEASURES = r"length|size|count|hashCode|(is|has|can)[A-Z]\w*|compare\w*|\w*[iI]ndexOf|getClass"
_LOOKS_UP = (
    r"(find|get|query|load|select|search|fetch|exec|count|exists|save|lookup|update|delete|insert"
    r"|send|set|list|authenticate|open|submit|invoke|publish|store|verify|resolve)\w*"
)
_FACTORIES = r"newInstance|newDefaultInstance|newFactory|getInstance|instance|current|of|create\w*"
_FLUENT = r"\w*(Builder|Client|Request|Spec|Query)"
_PROPERTY = re.compile(r"(?:get|(set))([A-Z]\w*)")


def result(call: Call) -> Value:
    machine, receiver = call.machine, call.receiver
    if receiver.run:
        return receiver
    item = containers.any_item(machine, receiver)
    called = [one.run([item, item]) for one in call.args if one.run]
    given = [machine.state.whole(one).as_text() for one in call.args if not one.run]
    type = type_of_result(call)
    if call.name == "new":
        made = concatenated(*given) if given else UNKNOWN
        literal = call.arg(0).literal if len(call.args) == 1 else ()
        return receiver._replace(taints=made.taints, lead=made.lead, literal=literal)
    if call.is_("KeyPairGenerator", "getInstance"):
        return Value(type, options=call.arg(0).options)
    if stored := _property(call):
        return stored
    _fill_buffers(call)
    if call.named(_MEASURES):
        return Value(type)
    subject = machine.state.whole(receiver).part(call.name)
    if call.named(_LOOKS_UP) and not (call.is_static and not call.named("getProperty|getenv")):
        fallback = call.arg(1) if call.named("getProperty|getOrDefault") else UNKNOWN
        return either(subject, fallback)._replace(type=type, exact=False)
    if not call.is_static:
        given = [one.without(OF_INPUT) if receiver.type == "String" else one for one in given]
        given.insert(0, subject)
    made = concatenated(*given, *called, UNKNOWN)
    # A helper such as `StringUtils.trim` leaves the input what it was, so checks of either hold.
    return made._replace(type=type, lead="" if made.taints else made.lead)


def type_of_result(call: Call) -> str:
    """A guess, which the type of the variable that takes it overrules."""
    type = call.receiver.type
    if call.is_static and call.named(f"{_FACTORIES}|builder|newBuilder|query|newClient"):
        return type
    if found := re.fullmatch(r"(?:get|create|new|open|to)([A-Z]\w*)", call.name):
        return found[1]
    if call.name in ("substring", "readLine", "join"):
        return "String"
    return type if call.is_(_FLUENT, ".*") else ""


def _property(call: Call) -> Value | None:
    if not (found := _PROPERTY.fullmatch(call.name)) or len(call.args) != bool(found[1]):
        return None
    if not found[1]:
        return call.machine.state.load(call.receiver, found[2])
    randomness.check_name(call.machine, found[2], call.arg(0), call.node)
    if BUILT in call.receiver.marks:
        call.machine.state.store(call.receiver, found[2], call.arg(0))
    return call.receiver


def _fill_buffers(call: Call) -> None:
    state = call.machine.state
    if call.named(r"nextBytes|get"):
        state.store(call.arg(0), ANYWHERE, UNKNOWN)
    if call.named(r"read(Fully|NBytes)?|transferTo"):
        state.store(call.arg(0), ANYWHERE, call.receiver.as_text())
    elif call.is_("System", "arraycopy"):
        state.store(call.arg(2), ANYWHERE, call.whole(0).as_text())
