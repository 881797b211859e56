"""Calls that give an attacker's data, or numbers that one can predict."""

from ferrum.services.review.engine.source import text
from ferrum.services.review.java.flow import inputs, randomness
from ferrum.services.review.java.flow.library.call import Call
from ferrum.services.review.java.flow.state import ANYWHERE
from ferrum.services.review.java.flow.threats import RANDOM
from ferrum.services.review.java.flow.values import BUILT, Value
from ferrum.services.review.java.syntax import arguments, part

_PREDICTABLE = frozenset({RANDOM})
_GENERATORS = ("Random", "SplittableRandom", "MersenneTwister")


def result(call: Call) -> Value | None:
    return _input(call) or _random(call)


def _input(call: Call) -> Value | None:
    if call.is_("HttpExchange|Socket", "getInputStream") or (
        call.is_(inputs.REQUESTS.pattern, inputs.READERS.pattern) and not call.is_static
    ):
        # To read the same parameter twice is to read the same input.
        origin = (call.name, call.arg(0).options if call.arg(0).exact else call.node.start_byte)
        step = call.machine.step(call.node, f"{call.label} gives data from the request")
        value = inputs.tainted((origin if call.args else call.name,), step)
        is_text = call.named("get(Parameter|Header|QueryString)")
        return value._replace(type="String") if is_text else value
    return None


def _random(call: Call) -> Value | None:
    machine, receiver = call.machine, call.receiver
    if call.is_("SecureRandom", "new|setSeed") and call.args:
        # A seed adds to the entropy of most generators, but is all that SHA1PRNG has.
        is_all = call.name == "new" or receiver.options == ("SHA1PRNG",)
        if is_all and (call.arg(0).literal or call.arg(0).type != "byte[]"):
            machine.state.store(receiver, RANDOM, Value())
        return receiver
    if call.is_("SecureRandom", "getInstance(Strong)?"):
        return machine.new("SecureRandom")._replace(options=call.arg(0).options)
    if call.is_("ThreadLocalRandom", "current") or call.is_(r"Random\w+", "getDefault|insecure"):
        return machine.new("Random")
    if call.named("append|add") and call.args:
        randomness.check_name(machine, text(part(call.node, "object")), call.arg(0), call.node)
    if call.named("init|initialize|new") and is_predictable(call, call.arg(-1)):
        step = machine.step(call.node, "is given a predictable generator")
        if call.is_(r"Key\w*Generator", ".*"):
            randomness.check_generator(machine, "a key", call.node)
        if call.is_("BigInteger", "new"):
            return inputs.tainted((step.place,), step, _PREDICTABLE)
    drawn = call.named(r"next\w*|ints|longs|doubles") and (
        is_predictable(call, receiver) or receiver.type in ("ThreadLocalRandom", "RandomUtils")
    )
    own_generator = any(one.type == "SecureRandom" for one in call.args)
    of_text = call.is_("RandomStringUtils", r"random\w*") and not own_generator
    if not (drawn or of_text or call.is_("(Strict)?Math", "random")):
        return None
    step = machine.step(call.node, f"{call.label} gives a predictable value")
    value = inputs.tainted((step.place,), step, _PREDICTABLE)
    if call.name == "nextBytes" and call.args:
        machine.state.store(call.arg(0), ANYWHERE, value)
        name = text(arguments(call.node)[0])
        randomness.check_name(machine, "key bytes" if name == "key" else name, value, call.node)
    return value._replace(type="int") if call.named("next(Int|Long)") else value


def is_predictable(call: Call, generator: Value) -> bool:
    """A variable of the type `Random` may well hold a `SecureRandom`."""
    if generator.type == "SecureRandom":
        return bool(call.machine.state.load(generator, RANDOM))
    return generator.type in _GENERATORS and BUILT in generator.marks
