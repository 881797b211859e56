"""Where a request's data comes in: the servlet API, Spring and JAX-RS."""

import re
from collections.abc import Mapping
from functools import lru_cache

from tree_sitter import Node

from ferrum.services.review.engine.findings import Step, place_of
from ferrum.services.review.java.flow.classes import Class, Method
from ferrum.services.review.java.flow.machine import Machine
from ferrum.services.review.java.flow.threats import (
    OF_DOCUMENTS,
    OF_INPUT,
    Threats,
    ended_by_matching,
)
from ferrum.services.review.java.flow.values import UNKNOWN, Origin, Taint, Value
from ferrum.services.review.java.syntax import (
    annotations,
    declared,
    element,
    modifiers,
    string_value,
    type_name,
)
from ferrum.services.review.java.unit import Variable

_CUES = (
    *(b"ServletRequest", b"WebRequest", b"ServerRequest", b"ServerHttpRequest", b"HttpExchange"),
    *(b"RequestContextHolder", b"springframework.web", b"ws.rs"),
)
_ANNOTATIONS = re.compile(
    rb"@(?:Controller|RestController|Request|Path|POST"
    rb"|GetMapping|PostMapping|MessageMapping|QueryParam|FormParam|HeaderParam)"
)
REQUESTS = re.compile(
    r"\w*(Servlet|Web|Server|ServerHttp)Request(Wrapper)?|Request|UriInfo|HttpHeaders"
    r"|ContainerRequestContext|HttpExchange"
)
READERS = re.compile(
    r"get(Parameter\w*|Headers?|Header(Names|String|Values)|QueryString|Cookies|InputStream|Reader"
    r"|Parts?|Path(Info|Translated|Parameters|Segments)?|ServletPath|Files?|EntityStream|Body|URI"
    r"|Request(UR[ILi]|ri|Uri|Headers?|Body|edSessionId)|Query(Parameters|Params)|ServerName)"
    r"|queryParams?|params?|pathVariables?|body(To\w+)?|headers"
)

_BINDINGS = re.compile(
    r"Request(Param|Header|Body|Part)|PathVariable|CookieValue|ModelAttribute|MatrixVariable"
    r"|(Query|Path|Form|Header|Cookie|Matrix|Bean|FormData)Param|Payload"
)
_HANDLES = re.compile(
    r"(Request|Get|Post|Put|Patch|Delete|Message)Mapping|GET|POST|PUT|PATCH|DELETE"
)
_SUPPLIED = re.compile(
    r"Context|Suspended|AuthenticationPrincipal|Value|\w+Attribute|Auth|Current\w+"
)
_OF_THE_FRAMEWORK = re.compile(
    r"\w*(Response|Session|Principal|Authentication\w*|Context|Writer|OutputStream|Errors)"
    r"|Model(Map|AndView)?|BindingResult|RedirectAttributes|SessionStatus|UriComponentsBuilder"
)


@lru_cache(maxsize=16)
def are_taken_in(code: bytes) -> bool:
    """Whether a file may take any."""
    return any(cue in code for cue in _CUES) or bool(_ANNOTATIONS.search(code))


def tainted(origin: Origin, step: Step, threats: Threats = OF_INPUT) -> Value:
    return Value(taints=(Taint(origin, threats, (step,)),), lead="")


def is_handler(method: Method) -> bool:
    return any(map(_HANDLES.fullmatch, annotations(method.node)))


def given_to(method: Method, parameter: Node) -> Value:
    """What a method that nothing in the project is known to call may be given."""
    (name, type), marked = declared(parameter), annotations(parameter)
    place = place_of(method.owner.unit, parameter)
    if REQUESTS.fullmatch(type_name(type)) and "Servlet" in type_name(type):
        return UNKNOWN
    supplied = _OF_THE_FRAMEWORK.fullmatch(type_name(type)) or any(map(_SUPPLIED.fullmatch, marked))
    if any(map(_BINDINGS.fullmatch, marked)) or (is_handler(method) and not supplied):
        step = Step(place, f"`{name}` comes from the request")
        return _validated(tainted((place,), step), marked)
    if "private" in modifiers(method.node):
        return UNKNOWN
    step = Step(place, f"`{name}` comes from a caller")
    return Value(taints=(Taint((place,), OF_DOCUMENTS, (step,), assumed=True),))


def given_to_field(machine: Machine, holder: Value, owner: Class, field: Variable) -> Value | None:
    """For a field of an object that a framework has filled from the request."""
    marked = annotations(field.declaration)
    if holder.carries_input:
        return _validated(holder.part(field.name), marked)
    if any(map(_BINDINGS.fullmatch, marked)):
        place = place_of(owner.unit, field.declarator)
        step = Step(place, f"`{field.name}` comes from the request")
        return _validated(tainted((place,), step), marked)
    return None


def _validated(value: Value, marked: Mapping[str, Node]) -> Value:
    pattern = element(marked["Pattern"], "regexp") if "Pattern" in marked else None
    if pattern is None or pattern.type != "string_literal":
        return value
    return value.without(ended_by_matching(string_value(pattern)))
