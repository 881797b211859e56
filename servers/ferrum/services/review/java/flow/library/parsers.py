"""Parsers of XML and of objects, which are dangerous until they are told not to be."""

import re
from typing import NamedTuple

from ferrum.services.review.engine.rules import Severity
from ferrum.services.review.engine.source import text
from ferrum.services.review.java.flow.library.call import Call
from ferrum.services.review.java.flow.reporting import report_flow
from ferrum.services.review.java.flow.threats import DESERIALIZATION, OF_DOCUMENTS, XXE
from ferrum.services.review.java.flow.values import UNKNOWN, Value, concatenated, constant

_KIND, _SAFE, _OPENED, _DOCUMENT = "kind of parser", "is safe", "allows all", "document"
_REFUSES_ONLY_SOME = re.compile(r"\bif\s*\([^!{;]*\)\s*\{?\s*throw\b")


class _Kind(NamedTuple):
    threat: str
    types: str
    made_by: str
    reads: str


_KINDS = (
    _Kind(
        XXE,
        "(DocumentBuilder|SAXParser|XMLInput|(SAX)?Transformer|Schema|XMLReader)Factory",
        r"new(Default)?(NS)?(Instance|Factory)|createXMLReader",
        r"parse|createXML(Stream|Event)Reader|transform|validate|new(Transformer|Schema|Templates)",
    ),
    _Kind(XXE, "SAXReader|SAXBuilder|Digester", "new", "read|build|parse"),
    _Kind(XXE, "JAXBContext|Context|", "createUnmarshaller", "unmarshal"),
    _Kind(
        DESERIALIZATION,
        "ObjectInputStream|XMLDecoder|Hessian2?Input",
        "new",
        "readObject|readUnshared",
    ),
    _Kind(DESERIALIZATION, "Yaml|XStream", "new", r"load(All|As)?|fromXML"),
    _Kind(DESERIALIZATION, "ObjectMapper|Kryo", "new", r"readValue|readClassAndObject"),
)
_PARTS = r"new(DocumentBuilder|SAXParser|Transformer|Schema|Validator|Templates)|getXMLReader"
_SAFE_IF_ON = re.compile(r"(?i)disallow.doctype")
_SAFE_IF_OFF = re.compile(
    r"(?i)external.general.entities|support.?dtd|supporting.?external.?entities|access.?external.?dtd"
)
_RESTRICTS = (
    r"setObjectInputFilter|allowTypes\w*|addPermission|setupDefaultSecurity|set(Entity|XML)Resolver"
)
_MESSAGES = {
    XXE: "{} is parsed as XML with external entities allowed.",
    DESERIALIZATION: "{} is deserialized into objects of any class.",
}
_IF_ASSUMED = {XXE: Severity.MEDIUM, DESERIALIZATION: Severity.INFO}


def result(call: Call) -> Value | None:
    if call.is_("SerializationUtils", "deserialize"):
        _report(call, DESERIALIZATION, call.arg(0))
        return UNKNOWN
    if call.is_("SAXSource", "new") and len(call.args) == 2:
        reader = call.machine.state.load(call.arg(0), _SAFE) or UNKNOWN
        return call.whole(1).as_text().without(OF_DOCUMENTS) if True in reader.options else None
    if call.name == "createFilter":
        return Value("ObjectInputFilter", options=call.arg(0).options)
    if call.is_("ObjectInputFilter|Config", "setObjectInputFilter"):
        call.machine.state.store(call.arg(0), _SAFE, constant(True))
    if state := call.machine.state.load(call.receiver, _KIND):
        return _used(call, _KINDS[state.number or 0])
    for number, kind in enumerate(_KINDS):
        if call.is_(kind.types, kind.made_by):
            made = call.receiver if call.name == "new" else call.machine.new(call.receiver.type)
            call.machine.state.store(made, _KIND, constant(number))
            call.machine.state.store(made, _SAFE, constant(_begins_safe(call)))
            call.machine.state.store(made, _DOCUMENT, call.whole(0).as_text())
            return made
    return None


def is_one(call: Call, value: Value) -> bool:
    return bool(call.machine.state.load(value, _KIND))


def _begins_safe(call: Call) -> bool:
    is_an_heir = call.node.type == "explicit_constructor_invocation"
    code = text(call.machine.frame.owner.node if is_an_heir else call.node)
    if "resolveClass" in code:
        return not _REFUSES_ONLY_SOME.search(code.partition("resolveClass")[2])
    return call.is_("ObjectMapper|Kryo", "new") or any(
        one.type == "SafeConstructor" for one in call.args
    )


def _used(call: Call, kind: _Kind) -> Value | None:
    machine, parser = call.machine, call.receiver
    # A setting whose failure is caught counts as made.
    is_safe = True in (machine.state.load(parser, _SAFE) or UNKNOWN).options
    if call.name == "addPermission":
        machine.state.store(parser, _OPENED, constant("ANY" in call.arg(0).options))
    is_safe = is_safe and True not in (machine.state.load(parser, _OPENED) or UNKNOWN).options
    if (setting := _setting(call)) is not None:
        machine.state.store(parser, _SAFE, constant(setting))
        return parser
    if not (call.named(kind.reads) or call.named(_PARTS)):
        return None
    document = concatenated(machine.state.whole(parser), call.whole(0)).as_text()
    if not is_safe:
        _report(call, kind.threat, document)
    if call.named(_PARTS):
        return machine.new(parser.type, machine.state.heap[parser.refs[0]])
    return document.part(call.name).without(frozenset({kind.threat}))


def _setting(call: Call) -> bool | None:
    """Whether the call makes the parser safe or unsafe, if it does either."""
    if call.named(_RESTRICTS):
        # A filter that doesn't end by refusing the rest lets it all through.
        patterns = call.arg(0).texts if call.name == "setObjectInputFilter" else ()
        return all("!*" in one.split(";") for one in patterns)
    if call.named(r"(enable|activate)DefaultTyping\w*"):
        return not (call.name.startswith("enable") or b"LaissezFaire" in (call.node.text or b""))
    if call.name == "setRegistrationRequired":
        return call.arg(0).options != (False,)
    if not call.named("set(Feature|Property|Attribute)"):
        return None
    name, value = " ".join(call.arg(0).texts), call.arg(1)
    if _SAFE_IF_ON.search(name):
        return value.may_be(True)
    if _SAFE_IF_OFF.search(name):
        return value.may_be(False) or value.may_be("") or None
    return None


def _report(call: Call, threat: str, document: Value) -> None:
    certain = call.machine.whole(document).carries_input
    message = _MESSAGES[threat].format("Data from the request" if certain else "A caller's data")
    report_flow(call.machine, threat, document, call.node, message, _IF_ASSUMED[threat])
