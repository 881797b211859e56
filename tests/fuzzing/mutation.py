"""Seeded changes to text and to JSON, which keep most of an input as it was."""

import json
import re
from copy import deepcopy

MOST_BYTES = 64 * 1024
ODD_TEXTS = [
    *("", " ", "\t", "\n", "\r", "\r\n", "\0", "\x0b", "\x1b[2J", "\x85", "\xa0", "\u2028"),
    *("\ufeff", "\u202e", "\U0010ffff", "é", "e\u0301", "İ", "ß", "ſ", "😀", "٣", "²", "１"),
    *("\\", '"', "'", "`", "%", "%s", "_", "*", "{", "{0}", "[", "(", "<", "-", ".", "#"),
    *("0", "-1", "1e999", "1e-999", "NaN", "inf", "9" * 20, "9" * 5000),
]
ODD_TIMES = [
    *("0001-01-01T00:00:00+23:59", "0001-01-01T00:00:00", "9999-12-31T23:59:59.999999-23:59"),
    *("9999-12-31T23:59:59Z", "1970-01-01", "2026-02-30", "2026-W01-1", "2026-01-01T00:00:60Z"),
]
ODD_VALUES = [
    *(None, True, False, [], {}, [[]], [{}], [None], {"": {}}, {"type": []}, "\ud800", "{}"),
    *(0, 1, -1, 2**31, 2**32, 2**53, 2**63, -(2**63) - 1, 10**12 - 1, 10**400),
    *(0.5, -0.0, 1e-320, 1e308, -1e308, float("nan"), float("inf")),
    *(json.loads("[" * depth + "]" * depth) for depth in (31, 120)),
    *(json.loads('{"a":' * depth + "0" + "}" * depth) for depth in (31, 120)),
]
_PIECE = re.compile(r"\w+|\s+|.", re.DOTALL)


def mutate_text(text, random, words):
    """`words` are those that mean something to the parser."""
    pieces = text.splitlines(keepends=True) if random.random() < 0.3 else _PIECE.findall(text)
    start = random.randint(0, len(pieces))
    span = slice(start, start + random.choice((1, 1, 1, 2, 3, 8)))
    word = random.choice(words if random.random() < 0.7 else ODD_TEXTS)
    match random.choices(("add", "swap", "drop", "copy", "repeat"), (30, 30, 15, 20, 5))[0]:
        case "add":
            pieces.insert(start, word)
        case "swap":
            pieces[span] = [word]
        case "drop":
            del pieces[span]
        case "copy":
            pieces.insert(random.randint(0, len(pieces)), "".join(pieces[span]))
        case "repeat":
            # A long run of one thing is what shows a pattern that backtracks, or a deep recursion.
            unit = random.choice((word, "".join(pieces[span]))) or " "
            length = random.choice((50, 50, 400, 400, 3000, MOST_BYTES * 3 // 4))
            pieces.insert(start, unit * max(2, length // len(unit)) + random.choice(("", "!")))
    return "".join(pieces)


def mutate_json(document, random, words):
    """The text of a JSON document with one part changed. Raises ValueError if it isn't JSON."""
    root = [json.loads(document)]
    places = list(_places(root))
    parent, key = random.choice(places)
    value = parent[key]
    donor, name = random.choice(places)
    match random.choice(("odd", "odd", "word", "edit", "edit", "graft", "add", "drop")):
        case "odd":
            parent[key] = random.choice(ODD_VALUES)
        case "word":
            parent[key] = random.choice(random.choice((words, ODD_TEXTS, ODD_TIMES)))
        case "edit" if isinstance(value, str):
            parent[key] = mutate_text(value, random, words)
        case "edit" if type(value) is int:
            parent[key] = random.choice((value + 1, value - 1, -value, value * 1000, str(value)))
        case "add" if isinstance(parent, list):
            parent.insert(key, deepcopy(value))
        case "add":
            parent[random.choice((str(name), random.choice(words)))] = deepcopy(donor[name])
        case "drop" if parent is not root:
            del parent[key]
        case _:
            parent[key] = deepcopy(donor[name])
    return json.dumps(root[0])


def _places(root):
    containers = [(root, 0)]
    for container, depth in containers:
        for key in container if isinstance(container, dict) else range(len(container)):
            yield container, key
            if isinstance(container[key], dict | list) and depth < 16:
                containers.append((container[key], depth + 1))
