"""Arrays, lists and maps. Each position and key is kept apart for as long as it is known."""

from collections.abc import Sequence

from ferrum.services.review.java.flow.machine import Machine
from ferrum.services.review.java.flow.state import ANYWHERE, SIZE
from ferrum.services.review.java.flow.values import BUILT, NULL, UNKNOWN, Value, constant, either

KEYS = "keys"

_MAX_KEPT_APART = 64


def sequence(machine: Machine, type: str, items: Sequence[Value]) -> Value:
    fill(machine, made := machine.new(type), items)
    return made


def fill(machine: Machine, holder: Value, items: Sequence[Value]) -> None:
    cell: dict[object, Value] = {SIZE: constant(len(items), "int"), **dict(enumerate(items))}
    if len(items) > _MAX_KEPT_APART:
        cell = {SIZE: UNKNOWN, ANYWHERE: either(*items)}
    machine.state.heap[holder.refs[0]] = cell


def in_order(machine: Machine, holder: Value) -> list[Value] | None:
    """All of its items, if each one's position is known."""
    size = (machine.state.load(holder, SIZE) or UNKNOWN).number
    if size is None or len(holder.refs) != 1 or machine.state.load(holder, ANYWHERE):
        return None
    return [machine.state.load(holder, position) or UNKNOWN for position in range(size)]


def any_item(machine: Machine, holder: Value) -> Value:
    held = machine.state.contents(holder)
    if holder.taints or not held or BUILT not in holder.marks:
        held.append(holder.as_text())
    return machine.as_type(either(*held), holder.element, "", holder.home)


def item(machine: Machine, holder: Value, key: Value, *, of_map: bool = False) -> Value:
    state = machine.state
    if key.is_constant:
        stored = (state.load(holder, one) for one in (_slot(key, of_map), ANYWHERE))
        found = list(filter(None, stored))
    else:
        cells = (state.heap.get(ref, {}) for ref in holder.refs)
        found = [value for cell in cells for at, value in cell.items() if at not in (SIZE, KEYS)]
        if of_map:
            found.append(NULL)
    if holder.taints or not found:
        # A character at a position that varies stands for all of them.
        own = holder.part(key.options) if of_map or holder.element != "char" else holder.as_text()
        found.append(own)
    return machine.as_type(either(*found), holder.element, "", holder.home)


def put(machine: Machine, holder: Value, key: Value, value: Value, *, of_map: bool = False) -> None:
    apart = key.is_constant and len(machine.state.contents(holder)) < _MAX_KEPT_APART
    machine.state.store(holder, _slot(key, of_map) if apart else ANYWHERE, value)
    if of_map and key.taints:
        machine.state.store(holder, KEYS, either(machine.state.load(holder, KEYS) or key, key))


def _slot(key: Value, of_map: bool) -> object:
    return key.options if of_map else key.options[0]
