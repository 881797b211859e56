"""What goes back to the browser. It is a page unless the code says that it is something else."""

from tree_sitter import Node

from ferrum.services.review.java.flow import containers, randomness
from ferrum.services.review.java.flow.classes import Method
from ferrum.services.review.java.flow.library.call import Call
from ferrum.services.review.java.flow.machine import RESPONSE_BODY, Machine
from ferrum.services.review.java.flow.reporting import report_flow, report_setting
from ferrum.services.review.java.flow.threats import OF_URLS, PATH, REDIRECT, XSS
from ferrum.services.review.java.flow.values import (
    HTML,
    NOT_HTML,
    UNKNOWN,
    Value,
    concatenated,
    constant,
)
from ferrum.services.review.java.syntax import annotations, element, part, type_name

_RESPONSE = Value(refs=(0,))
"""A run answers one request, so this one object keeps the type of its answer."""
_RESPONSES = r"\w*ServletResponse\w*|Resp(onse)?|HttpExchange"
_IN_A_PAGE = "Data from the request is written into a page without being escaped."
_ANSWERS = "Response(Entity|Builder)?|BodyBuilder"


def result(call: Call) -> Value | None:
    machine = call.machine
    if call.is_(_RESPONSES, "get(Writer|OutputStream|ResponseBody)") or call.is_(
        "PageContext|JspContext", "getOut"
    ):
        return Value(RESPONSE_BODY)
    if call.name == "new" and call.arg(0).type == RESPONSE_BODY:
        return call.arg(0)
    if call.receiver.type == RESPONSE_BODY:
        _check_written(call)
        return call.receiver
    if call.is_("Cookie|ResponseCookie", "setSecure|secure") and call.arg(0).options == (False,):
        message = "This cookie is sent over plain HTTP too."
        report_setting(machine, "insecure-cookie", call.arg(0), call.node, message)
    if call.is_("(New|Response)?Cookie", "new|from|setValue"):
        randomness.check(machine, "a cookie", call.arg(-1), call.node)
    if call.is_(_ANSWERS, ".*") and not call.named("set\\w+|add\\w+"):
        return _answer(call)
    media = _media(call)
    if media and call.named(r"set\w*|add\w*"):
        machine.state.store(_RESPONSE, "type", Value(marks=media))
    return None


def check_answer(machine: Machine, method: Method, value: Value, at: Node) -> None:
    """For what a handler of Spring or JAX-RS returns."""
    if value.run:
        value.run([Value(RESPONSE_BODY)])
    if value.type in ("File", "Path"):
        report_flow(machine, PATH, value, at, "Data from the request names a file that is sent.")
    marked = annotations(method.owner.node) | annotations(method.node)
    whole, returned = machine.whole(value), type_name(part(method.node, "type"))
    if whole.lead.startswith("redirect:"):
        target = concatenated(constant(whole.lead.removeprefix("redirect:")), whole)
        message = "Data from the request becomes the address that the browser is sent to."
        report_flow(machine, REDIRECT, target, at, message)
        return
    marks = whole.marks | (machine.state.load(_RESPONSE, "type") or UNKNOWN).marks
    for name, annotation in marked.items():
        stated = machine.run(element(annotation, "value" if name == "Produces" else "produces"))
        marks |= _marks_of(containers.any_item(machine, stated) if stated.refs else stated)
    is_a_view = "Controller" in marked and "ResponseBody" not in marked and returned == "String"
    is_text = returned in ("String", "byte[]", "Object", "Response", "ResponseEntity", "Mono")
    if is_text and not is_a_view and HTML in marks and NOT_HTML not in marks:
        report_flow(machine, XSS, whole, at, _IN_A_PAGE)


def _check_written(call: Call) -> None:
    stated = call.machine.state.load(_RESPONSE, "type") or UNKNOWN
    if NOT_HTML in stated.marks and HTML not in stated.marks:
        return
    if call.named(r"print\w*|write\w*|append|format"):
        written = call.args[:1] if call.name == "write" else call.args
        for value in written:
            before = call.machine.state.load(_RESPONSE, "text") or UNKNOWN
            page = concatenated(before, call.machine.state.whole(value))
            call.machine.state.store(_RESPONSE, "text", Value(tail=page.tail))
            report_flow(call.machine, XSS, page, call.node, _IN_A_PAGE)


def _answer(call: Call) -> Value:
    """A builder of answers carries its body's text, and the type that it was told."""
    answer = call.receiver.as_text()
    if call.named("ok|body|entity|new") and call.args:
        body = call.arg(0)
        if call.machine.class_of(body) or "Map" in body.type or "List" in body.type:
            body = UNKNOWN  # it goes out as JSON
        answer = concatenated(answer, call.machine.state.whole(body)).without(OF_URLS)
    return answer._replace(type="ResponseEntity", marks=answer.marks | _media(call))


def _media(call: Call) -> frozenset[str]:
    header = any(one.lower().replace("_", "-") == "content-type" for one in call.arg(0).texts)
    if call.named("setContentType|contentType|type") or (header and len(call.args) == 2):
        return _marks_of(call.arg(-1))
    return _marks_of(call.arg(1)) if call.name == "ok" else frozenset()


def _marks_of(media: Value) -> frozenset[str]:
    if not media.texts:
        return frozenset()
    is_a_page = any("html" in one.lower() or "svg" in one.lower() for one in media.texts)
    return frozenset({HTML if is_a_page else NOT_HTML})
