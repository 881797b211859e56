"""Strings, builders, paths and URLs: what of their parts the result has."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from ferrum.services.review.java.flow import containers
from ferrum.services.review.java.flow import threats as t
from ferrum.services.review.java.flow.library.call import Call
from ferrum.services.review.java.flow.state import TEXT
from ferrum.services.review.java.flow.values import (
    NORMALIZED,
    UNKNOWN,
    Value,
    concatenated,
    constant,
    either,
    one_of,
)

_BUILDERS = "String(Builder|Buffer|Joiner|Writer)|ByteArrayOutputStream|Appendable"
_ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    "length": len,
    "charAt": lambda text, at: text[at],
    "substring": lambda text, start, end=None: text[start:end],
    "replace": lambda text, old, new: text.replace(old, new),
    "toUpperCase": lambda text: text.upper(),
    "toLowerCase": lambda text: text.lower(),
    "trim": lambda text: text.strip(),
}
_KEEP_ALL = (
    "trim|strip\\w*|toString|intern|to(Lower|Upper)Case|getBytes|toCharArray|chars|codePoints"
    "|charAt|toExternalForm|toASCIIString"
)
_RESULTS = {"getBytes": "byte[]", "toCharArray": "char[]", "charAt": "char", "length": "int"}
_PLACES = {"toFile": "File", "toPath": "Path", "toURL": "URL", "toURI": "URI", "toUri": "URI"}
_SPECIFIER = re.compile(r"%(?:(\d+)\$)?[-#+ 0,(<]*\d*(?:\.\d+)?([a-zA-Z%])|\{(\d+)\}")


def result(call: Call) -> Value | None:
    if call.is_(_BUILDERS, ".*") and call.receiver.refs:
        return _built(call)
    return _folded(call) or _place(call) or _replaced(call) or _composed(call)


def _built(call: Call) -> Value:
    machine, builder = call.machine, call.receiver
    before = machine.state.load(builder, TEXT) or builder.as_text()
    given = [machine.state.whole(one) for one in call.args if one.type != "int" or one.taints]
    given = [machine.passed(one, call.node, "is added to a builder") for one in given]
    if call.name == "new":
        # A joiner's first argument is its delimiter.
        after = concatenated(*(given[1:] if builder.type == "StringJoiner" else given))
    elif call.named("append|add|write\\w*|merge"):
        after = concatenated(before, *given[:1] or [UNKNOWN])
    elif call.named("insert|replace"):
        after = concatenated(*given, before).as_text()
    elif call.name == "setLength" and call.arg(0).number == 0:
        after = constant("")
    elif call.named("delete\\w*|reverse|set\\w+"):
        after = before.as_text()
    elif call.named("length|indexOf|size"):
        return Value("int")
    else:
        return before._replace(type="String")
    machine.state.store(builder, TEXT, after)
    return builder


def _folded(call: Call) -> Value | None:
    receiver, type = call.receiver, _RESULTS.get(call.name, "String")
    known = receiver.texts and receiver.exact and all(one.is_constant for one in call.args)
    if known and call.name in _ON_CONSTANTS:
        try:
            given = [one.options[0] for one in call.args]
            results = [_ON_CONSTANTS[call.name](one, *given) for one in receiver.texts]
            return one_of(results, type)._replace(literal=() if type == "int" else receiver.literal)
        except (IndexError, TypeError):
            pass
    if call.is_("String|Objects", "valueOf|toString|new|requireNonNull|copyValueOf"):
        return call.whole(0) if call.name == "requireNonNull" else _as(call.whole(0), "String")
    if call.named(_KEEP_ALL) and not call.is_static:
        kept = _as(call.subject, type)
        if call.arg(0).carries(t.RANDOM):
            return call.arg(0).as_text()
        return kept if call.named("toString|intern") else kept._replace(exact=False)
    return None


def _as(value: Value, type: str) -> Value:
    element = type.removesuffix("[]") if type.endswith("[]") else ""
    kept = value.as_text()._replace(type=type, element=element, literal=value.literal)
    if value.texts:
        kept = kept._replace(options=value.options, exact=value.exact)
    return kept._replace(marks=kept.marks | (value.marks & {NORMALIZED}))


def _place(call: Call) -> Value | None:
    """A path or a URL is followed as the text that it is."""
    type, given = call.receiver.type, [call.machine.state.whole(one) for one in call.args]
    if call.is_("File|Paths?|FileSystem|Default", "new|get|of|getPath") and given:
        return _as(concatenated(*given), "File" if type == "File" else "Path")
    if call.is_("UR[LI]", "new|create"):
        hosts = {3: 2, 4: 2, 5: 2, 7: 3}.get(len(given), len(given))
        rest = [one.without(t.OF_URLS) for one in given[hosts:]]
        lead = given[0].lead if len(given) == 1 else ""
        made = concatenated(*(one._replace(lead="") for one in (*given[:hosts], *rest)))
        return made._replace(type=type, lead=lead, exact=False)
    if call.is_("File|Path|UR[LI]|String|", "resolve(Sibling)?") and given:
        return concatenated(call.subject._replace(lead=""), given[0])._replace(type=type or "Path")
    if call.named("normalize|toRealPath|getCanonical(Path|File)") and not call.is_static:
        type = "String" if call.name.endswith("lPath") and type == "File" else type or "Path"
        return _as(call.subject, type)._replace(marks=frozenset({NORMALIZED}))
    if call.is_("File|Path", "toAbsolutePath|getAbsolute(Path|File)|getPath|getParent\\w*"):
        kept = _as(call.subject, "String" if call.named("get(Absolute)?Path") else type)
        return kept._replace(taints=kept.part("..").taints) if "Parent" in call.name else kept
    if call.name in _PLACES:
        return _as(call.subject, _PLACES[call.name])
    if call.is_("(Uri|URI|HttpUrl)\\w*Builder|WebTarget|UriComponents", r"\w+"):
        if not call.named(r"from\w+|new|create|(set)?[Hh]ost|uri\w*"):
            given = [one.without(t.OF_URLS) for one in given]
        made = either(call.subject.as_text(), *(one.as_text() for one in given))
        return made._replace(type=type)
    return None


def _replaced(call: Call) -> Value | None:
    if not call.named("replace(All|First)?") or len(call.args) != (3 if call.is_static else 2):
        return None
    subject, old, new = call.subject, call.arg(-2), call.whole(-1)
    if subject.text and old.text and call.name == "replace":
        pieces = [
            one for piece in subject.text.split(old.text)[:20] for one in (new, constant(piece))
        ]
        return concatenated(*pieces[1:])
    if old.text and new.text is not None and call.name != "replaceFirst":
        escaped = old.text[-1] if len(old.text.removeprefix("\\")) == 1 else None
        ended = t.ended_by_escaping(escaped) if escaped and escaped not in new.text else t.NONE
        if call.name == "replaceAll" and re.fullmatch(r"[\w -]*|\\\\\$[01]", new.text):
            ended |= t.ended_by_removing(old.text)
        subject = subject.without(ended)
    return concatenated(subject, new)._replace(options=(), exact=False)


def _composed(call: Call) -> Value | None:
    given = [call.machine.state.whole(one) for one in call.args]
    if call.name == "concat":
        return concatenated(*given) if call.is_static else concatenated(call.subject, *given)
    if call.name == "formatted" or call.is_("String|MessageFormat", "format"):
        pattern, *rest = [call.subject, *given] if not call.is_static else given or [UNKNOWN]
        if len(rest) > 1 and not pattern.taints and pattern.type != "String":
            pattern, *rest = rest  # the first was a locale
        if len(rest) == 1 and (listed := containers.in_order(call.machine, call.arg(-1))):
            rest = listed
        return _formatted(pattern, rest)
    return None


def _formatted(pattern: Value, values: Sequence[Value]) -> Value:
    if pattern.text is None:
        return concatenated(pattern, *values).as_text()._replace(type="String")
    pieces, at, position = [], 0, 0
    for found in _SPECIFIER.finditer(pattern.text):
        pieces.append(constant(pattern.text[at : found.start()]))
        at = found.end()
        if found[2] not in ("%", "n"):
            index = int(found[3]) if found[3] else int(found[1]) - 1 if found[1] else position
            value = values[index] if 0 <= index < len(values) else UNKNOWN
            pieces.append(value if found[2] in (None, "s", "S") else value.without(t.OF_INPUT))
            position += 1
    return concatenated(*pieces, constant(pattern.text[at:]))
