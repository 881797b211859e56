"""Seeded requests for any RPC, made from its descriptor.

A request begins as a plausible one, or as one that was accepted, and then a field or two get wrong
or extreme values. With more of them, hardly any would get past validation.
"""

import math
import time
from contextlib import suppress

from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.json_format import ParseDict
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from ferrum.client import FerrumError
from ferrum.client.fields import TIMESTAMP, VALUE, map_value, rules_of
from ferrum.host.registry import server_name
from ferrum.host.validation import validate
from tests.fuzzing.examples import EXAMPLES

_RANGES = {
    Field.CPPTYPE_INT32: (-(2**31), 2**31 - 1),
    Field.CPPTYPE_UINT32: (0, 2**32 - 1),
    Field.CPPTYPE_INT64: (-(2**63), 2**63 - 1),
    Field.CPPTYPE_UINT64: (0, 2**64 - 1),
}
_FLOATS = [0.0, -0.0, -1.0, 5e-324, 1e-9, 1e18, 1e38, 1.7e308, -1.7e308, math.inf, math.nan]
_FIRST_SECOND, _LAST_SECOND = -62_135_596_800, 253_402_300_799
_SECONDS = [0, -1, _FIRST_SECOND, _FIRST_SECOND - 1, _LAST_SECOND, _LAST_SECOND + 1, 2**63 - 1]
_SCHEMA_WORDS = ["type", "properties", "required", "enum", "items", "anyOf", "$ref", "pattern"]
_KEYS = ["", "a\0", "a=b", "a/b", ".", "../outside", "x" * 300]
_MOST_ITEMS = 40_000  # more than the variables that SQLite lets a statement have


def _names(field):
    """Whether it says what the call is about, though it may be left out."""
    return field.number == 1 and field.name.endswith(("id", "ids"))


class Requests:
    def __init__(self, texts):
        self._texts = texts
        self._accepted = {}

    def plausible(self, method, random, *, varied=True):
        request = GetMessageClass(method.input_type)()
        self._fill(request, random, random.choice((0, 0.1, 0.3, 0.6)) * varied)
        if example := EXAMPLES.get(f"{server_name(method)}.{method.name}"):
            for name in example:
                request.ClearField(name)
            ParseDict(example, request)
        return request

    def wrong(self, method, random):
        """Mostly one that the fields' rules admit, since those are checked alike for all RPCs."""
        for _ in range(4):
            request = self._spoiled(method, random)
            with suppress(FerrumError):
                validate(request)
                break
        return request

    def _spoiled(self, method, random):
        request = self.plausible(method, random)
        if (accepted := self._accepted.get(method)) and random.random() < 0.7:
            request.CopyFrom(random.choice(accepted))
            if hasattr(request, "request_id"):
                request.request_id = ""
        for _ in range(random.choice((1, 1, 1, 2, 3))):
            self._spoil(request, random)
        return request

    def accept(self, method, request):
        if request.ByteSize() < 5000:
            self._accepted.setdefault(method, []).append(request)
            self.hear(request)

    def hear(self, message):
        """Learn the ids, names and tokens in a message."""
        for field, value in message.ListFields():
            if map_value(field):
                continue
            for item in value[:5] if field.is_repeated else [value]:
                if isinstance(item, str):
                    self._texts.hear(field.name, item)
                elif isinstance(item, Message) and item.DESCRIPTOR.full_name != VALUE:
                    self.hear(item)

    def _fill(self, message, random, share):
        if message.DESCRIPTOR.full_name == TIMESTAMP:
            message.seconds = int(time.time()) + random.choice((-3600, 3600))
            return
        for field in message.DESCRIPTOR.fields:
            if rules_of(field).required or random.random() < (0.9 if _names(field) else share):
                for _ in range(random.choice((1, 1, 2)) if field.is_repeated else 1):
                    self._put(message, field, random, share=share / 2)

    def _spoil(self, message, random):
        if not (fields := message.DESCRIPTOR.fields):
            return
        field = random.choice(list(fields))
        roll = random.random()
        if roll < 0.06:
            message.ClearField(field.name)
        elif roll < 0.25 and field.is_repeated:
            self._lengthen(message, field, random)
        else:
            self._put(message, field, random, odd=True)

    def _lengthen(self, message, field, random):
        most, items = rules_of(field).max_items, getattr(message, field.name)
        count = min(random.choice((most, most + 1) if most else (300, _MOST_ITEMS)), _MOST_ITEMS)
        self._put(message, field, random)
        distinct = random.random() < 0.5
        for number in range(len(items), count):
            if entry := map_value(field):
                if entry.message_type:
                    items.get_or_create(f"k{number}")
                else:
                    items[f"k{number}"] = entry.default_value
            else:
                is_text = distinct and isinstance(items[0], str)
                items.append(f"{items[0][:100]}{number}" if is_text else items[-1])
            if number % 256 == 2 and message.ByteSize() > 2 << 20:
                return

    def _put(self, message, field, random, *, odd=False, share=0.1):
        """Set a field, or add to it."""
        holder, entry = getattr(message, field.name), map_value(field)
        if entry:
            odd_key = odd and random.random() < 0.4
            keys = (*_KEYS, self._texts.odd("key", random, 0)) if odd_key else "ab"
            key = random.choice(keys)
            odd = odd and not odd_key
        if not (entry or field).message_type:
            value = self._scalar(field, random, odd)
            if entry:
                holder[key] = value
            elif not field.is_repeated:
                setattr(message, field.name, value)
            elif field.name in ("argv", "command"):
                # Only the first word is run.
                word = self._texts.odd("", random, rules_of(field).max_length) if odd else "a"
                holder.extend([word] if holder else [self._texts.program(random)])
            else:
                holder.append(value)
            return
        if odd and field.is_repeated and not entry and holder:
            self._spoil_inside(random.choice(holder), random)
            return
        inner = holder[key] if entry else holder.add() if field.is_repeated else holder
        if not inner.ListFields():
            inner.SetInParent()
            self._fill(inner, random, share)
        if odd:
            self._spoil_inside(inner, random)

    def _spoil_inside(self, message, random):
        kind = message.DESCRIPTOR.full_name
        if kind == TIMESTAMP:
            message.seconds = random.choice(_SECONDS)
            message.nanos = random.choice((0, 0, 999_999_999, -1, 2**31 - 1))
        elif kind == VALUE and random.random() < 0.3:
            for _ in range(random.choice((20, 32, 48, 300))):
                is_list = random.random() < 0.5
                message = (
                    message.list_value.values.add() if is_list else message.map_value.values["a"]
                )
        elif kind == VALUE and random.random() < 0.4:
            message.map_value.values["type"].string_value = "object"
            self._spoil_inside(message.map_value.values[random.choice(_SCHEMA_WORDS)], random)
        else:
            self._spoil(message, random)

    def _scalar(self, field, random, odd):
        kind, rules = map_value(field) or field, rules_of(field)
        if kind.type == Field.TYPE_STRING:
            if odd:
                return self._texts.odd(field.name, random, rules.max_length)
            return self._texts.plausible(field.name, random)
        if kind.type == Field.TYPE_BYTES:
            if odd:
                return random.choice((b"", b"\0", b"\xff\xfe", b"a" * 2**20))
            return self._texts.plausible(field.name, random).encode()
        if kind.type == Field.TYPE_BOOL:
            return random.random() < 0.5
        if kind.enum_type:
            known = list(kind.enum_type.values_by_number)
            return random.choice([*known, -1, 2**31 - 1] if odd else known[1:] or known)
        least = rules.minimum if rules.HasField("minimum") else -math.inf
        most = rules.maximum if rules.HasField("maximum") else math.inf
        edges = [
            edge for edge in (least, least, most, most, least - 1, most + 1) if abs(edge) < 1e30
        ]
        usual = min(max(random.choice((1, 1, 2, 10, 1000)), least), most)
        if kind.cpp_type not in _RANGES:
            return float(random.choice(_FLOATS + edges * 2) if odd else usual)
        low, high = _RANGES[kind.cpp_type]
        extreme = random.choice([0, -1, low, high, high, high // 2 + 1, *edges])
        return min(max(int(extreme if odd else usual), low), high)
