"""Collections, maps, streams and optionals."""

from ferrum.services.review.java.flow import containers, randomness
from ferrum.services.review.java.flow.library.call import Call
from ferrum.services.review.java.flow.state import ANYWHERE, SIZE
from ferrum.services.review.java.flow.threats import RANDOM
from ferrum.services.review.java.flow.values import (
    BOOLEAN,
    BUILT,
    UNKNOWN,
    Value,
    constant,
    either,
)

_MAPS = r"\w*Map|Properties|Hashtable|HttpSession|Session|\w*ServletRequest|ThreadLocal|Atomic\w+"
_LISTS = r"\w*(List|Set|Queue|Deque)|Vector|Stack|Collection|Iterable|.*\[\]"
_FACTORIES = r"(Immutable)?(List|Set)|Lists|Sets|Arrays|Collections|Stream|Optional|Mono|Flux"
_VIEWS = (
    r"stream|parallelStream|iterator|listIterator|elements|to(List|Set|Array)|asList|copyOf\w*"
    r"|unmodifiable\w+|list|sorted|distinct|limit|skip|find(First|Any)|boxed|subList|clone"
)
_TAKERS = r"next|nextElement|(poll|peek|pop|remove|get)(First|Last)?|element|orElseThrow|join|take"
_MAPPERS = r"(flatM|m)ap(To\w+)?|thenApply\w*|thenCompose|supplyAsync|fromCallable|submit"


def result(call: Call) -> Value | None:
    if call.is_(_MAPS, ".*") and (found := _of_map(call)):
        return found
    if call.is_static:
        return _made(call)
    if call.is_("CommandLine", "addArgument"):
        _append(call, call.arg(0))
        return call.receiver
    if call.is_(_LISTS, ".*") and (found := _of_list(call)):
        return found
    return _streamed(call)


def _made(call: Call) -> Value | None:
    machine, type, first = call.machine, call.receiver.type, call.arg(0)
    if call.is_("CommandLine", "new"):
        containers.fill(machine, call.receiver, call.args)
        return call.receiver
    if call.is_("Arrays", r"copyOf\w*"):
        return first
    if call.is_(_LISTS, "new"):
        items = containers.in_order(machine, first) if first.refs else []
        if items is None or first.taints:
            machine.state.store(call.receiver, ANYWHERE, containers.any_item(machine, first))
        else:
            containers.fill(machine, call.receiver, items)
        return call.receiver
    if not call.is_(_FACTORIES, ".*"):
        return None
    if call.named("addAll") and call.args:
        for value in call.args[1:]:
            _append(call.on(first), value)
        return BOOLEAN
    holds_many = first.type.endswith("[]") or (first.refs and call.named(_VIEWS + "|from\\w+"))
    if len(call.args) == 1 and holds_many and type not in ("Optional", "Mono"):
        return first._replace(type="List" if call.name == "asList" else first.type)
    if call.named(r"of\w*|asList|singleton\w*|new\w+|just\w*|empty\w*"):
        return containers.sequence(
            machine, "List" if "List" in type + call.name else type, call.args
        )
    return None


def _of_map(call: Call) -> Value | None:
    machine, holder, key = call.machine, call.receiver, call.arg(0)
    if call.is_static:
        holder = holder if call.name == "new" else machine.new("Map")
        if call.named("of|singletonMap"):
            for key, value in zip(call.args[::2], call.args[1::2], strict=False):
                containers.put(machine, holder, key, value, of_map=True)
        elif key.refs or key.taints:
            machine.state.heap[holder.refs[0]] = machine.state.heap.get((*key.refs, 0)[0], {})
            holder = holder._replace(taints=key.taints)
        return holder
    if call.is_(r"ThreadLocal|Atomic\w+", "get|set"):
        key = constant(0)
    if call.named(r"put(IfAbsent)?|set(Property|Attribute)?|add|merge|replace") and call.args:
        stored = machine.passed(call.arg(min(1, len(call.args) - 1)), call.node, "is put in a map")
        randomness.check_name(machine, key.text or "", stored, call.node)
        overwrites = not call.named("putIfAbsent|add|merge")
        containers.put(machine, holder, key if overwrites else UNKNOWN, stored, of_map=True)
        return UNKNOWN
    if call.named(r"get(OrDefault|Property|Attribute|First)?|remove|computeIfAbsent"):
        found = containers.item(machine, holder, key, of_map=True)
        if key.taints and not found.taints:
            # Only a key that the map has gives anything but null.
            found = found._replace(if_true=key.facts())
        other = call.arg(1)
        return either(found, other.run([key]) if other.run else other) if call.args[1:] else found
    if call.name == "putAll":
        machine.state.store(holder, ANYWHERE, containers.any_item(machine, key))
    if call.name == "keySet":
        keys = machine.state.load(holder, containers.KEYS) or UNKNOWN
        return either(keys, holder.part("keys")).as_text()
    if call.name == "values":
        return containers.sequence(machine, "Stream", [containers.item(machine, holder, UNKNOWN)])
    return None


def _of_list(call: Call) -> Value | None:
    machine, holder = call.machine, call.receiver
    items, at = containers.in_order(machine, holder), call.arg(0).number
    ordered = items is not None and "Set" not in holder.type
    if call.named("add|addElement|addLast|offer|offerLast") and len(call.args) == 1:
        _append(call, call.arg(0))
    elif call.name == "addAll":
        more = containers.in_order(machine, call.arg(-1))
        for value in more or [containers.any_item(machine, call.arg(-1))]:
            _append(call, value, known=bool(more))
    elif call.name == "clear" and len(holder.refs) == 1:
        containers.fill(machine, holder, [])
    elif call.named("get|elementAt") and call.args:
        if call.arg(0).carries(RANDOM):
            return call.arg(0).as_text()
        return containers.item(machine, holder, call.arg(0) if ordered or not items else UNKNOWN)
    elif call.named("(get|peek)(First|Last)?|(first|last)Element") and items and ordered:
        is_last = "last" in call.name.lower() or (call.name, holder.type) == ("peek", "Stack")
        return items[-1] if is_last else items[0]
    elif call.name == "size":
        return Value("int") if items is None else constant(len(items), "int")
    elif call.named(r"add\w*|push|offer\w*|set|remove\w*|poll\w*|pop|sort"):
        if items is not None and ordered and (changed := _rearranged(call, items, at)):
            containers.fill(machine, holder, changed[0])
            return changed[1]
        # From here on, nothing is known of what stands where.
        held = machine.state.contents(holder)
        given = [call.arg(-1)] if call.named(r"add\w*|push|offer\w*|set") else []
        for ref in holder.refs if held or given else ():
            machine.state.heap[ref] = {ANYWHERE: either(*held, *given)}
        return containers.any_item(machine, holder)
    else:
        return None
    return BOOLEAN


def _rearranged(call: Call, items: list[Value], at: int | None) -> tuple[list[Value], Value] | None:
    """The items afterwards, and the call's result."""
    is_stack = call.receiver.type == "Stack"
    if call.named("push|addFirst|offerFirst"):
        return [*items, call.arg(0)] if is_stack else [call.arg(0), *items], UNKNOWN
    if call.named("pop|poll\\w*|remove\\w*") and not call.args:
        at = len(items) - 1 if is_stack or call.name.endswith("Last") else 0
    if at is None or not 0 <= at < len(items) + (call.name == "add"):
        return None
    if call.named("add|set"):
        rest = items[at + 1 :] if call.name == "set" else items[at:]
        return [*items[:at], call.arg(1), *rest], UNKNOWN
    return items[:at] + items[at + 1 :], items[at]


def _append(call: Call, value: Value, *, known: bool = True) -> None:
    machine, holder = call.machine, call.receiver
    value = machine.passed(value, call.node, "is added to a collection")
    if known and (items := containers.in_order(machine, holder)) is not None:
        containers.fill(machine, holder, [*items, value])
    else:
        machine.state.store(holder, ANYWHERE, value)
        machine.state.store(holder, SIZE, UNKNOWN)


def _streamed(call: Call) -> Value | None:
    """A stream or an optional is a holder whose one item stands for all."""
    machine, holder, function = call.machine, call.receiver, call.arg(-1).run
    if call.named(_VIEWS):
        kind = holder.type if call.name == "clone" else "Stream"
        return holder._replace(type="List" if call.named("to\\w+|subList") else kind)
    is_a_holder = BUILT in holder.marks or holder.element or holder.type == "Stream"
    if not (function or (is_a_holder and call.named(_TAKERS + "|orElse|collect"))):
        return None
    item = containers.any_item(machine, holder)
    if call.name == "collect":
        return containers.sequence(machine, "Stream", [item])._replace(taints=item.taints, lead="")
    if not function or call.name == "orElseThrow":
        return either(item, *call.args[:1]) if call.name == "orElse" else item
    if call.named("filter|takeWhile|(all|any|none)Match"):
        verdict = function([item])
        if call.name.endswith("Match"):
            facts = verdict.if_false if call.name == "noneMatch" else verdict.if_true
            return BOOLEAN._replace(if_true=facts, if_false=verdict.if_false)
        return containers.sequence(
            machine, "Stream", [machine.state.given(verdict, True).settled(item)]
        )
    if call.name == "orElseGet":
        return either(item, function([]))
    if call.named(_MAPPERS):
        mapped = function([item])
        flat = call.named("flat\\w+|thenCompose")
        return mapped if flat else containers.sequence(machine, "Stream", [mapped])
    return None
