"""Protections of a connection that the code switches off."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from ferrum.services.review.engine.findings import Hit
from ferrum.services.review.engine.rules import Severity
from ferrum.services.review.engine.source import text
from ferrum.services.review.java.syntax import (
    arguments,
    declared,
    enclosing,
    name_of,
    parameters,
    parent,
    part,
    tokens,
    type_name,
)
from ferrum.services.review.java.unit import Unit

RULE = "tls-checks-disabled"

_TRUST_ANYONE = {
    *("NoopHostnameVerifier", "AllowAllHostnameVerifier", "ALLOW_ALL_HOSTNAME_VERIFIER"),
    *("TrustAllStrategy", "TrustSelfSignedStrategy", "InsecureTrustManagerFactory"),
}
_TAKES_A_VERIFIER = re.compile(
    r"(?i).*(hostnameverifier|TrustMaterial|TrustStrategy|SocketFactory)"
)
_SWITCHES = {
    "setTrustAll": "true",
    "setTrustAllHosts": "true",
    "setVerifyHost": "false",
    "setSSLCheckServerIdentity": "false",
}
_SWITCHED_OFF = re.compile(
    r'\("(jdk\.internal\.httpclient\.disableHostnameVerification",.?true'
    r'|mail\.\w+\.ssl\.checkserveridentity",.?false|mail\.\w+\.ssl\.trust","\*")'
)
_ANY_CERTIFICATE = "Any certificate is trusted here, so anyone can pose as the server."
_ANY_HOST = "This check of the server's identity accepts everything."


def _trust_managers(unit: Unit) -> Iterator[Hit]:
    for name in unit.mentions("checkServerTrusted"):
        method = parent(name)
        if method.type == "method_declaration" and not _may_refuse(unit, part(method, "body")):
            yield unit.hit(RULE, name, _ANY_CERTIFICATE)
    for name in (*unit.mentions("verify"), *unit.mentions("isTrusted")):
        method = parent(name)
        types = {type_name(declared(one)[1]) for one in parameters(method)}
        if types & {"SSLSession", "X509Certificate[]"} and _always_agrees(unit, method):
            yield unit.hit(RULE, name, _ANY_HOST)


def _may_refuse(unit: Unit, body: Node) -> bool:
    """Whether it throws, or calls anything but a logger outside a `try` that hides the outcome."""
    if not body.child_count or unit.nodes("throw_statement", within=body):
        return True
    # Anyone can make a certificate that hasn't expired.
    calls = [
        c for c in unit.nodes("method_invocation", within=body) if name_of(c) != "checkValidity"
    ]
    logs = re.compile(r"(?i)(System\.(out|err)|log\w*)\.")
    return not unit.nodes("catch_clause", within=body) and any(
        not logs.match(text(enclosing(call, "expression_statement"))) for call in calls
    )


def _always_agrees(unit: Unit, code: Node) -> bool:
    body = part(code, "body")
    if body.type != "block":
        return tokens(body) == "true" or tokens(body).endswith("||true")
    answers = {tokens(one) for one in unit.nodes("return_statement", within=body)}
    return answers == {"returntrue;"} and not unit.nodes("throw_statement", within=body)


def _verifiers(unit: Unit) -> Iterator[Hit]:
    for function in unit.nodes("lambda_expression"):
        if len(parameters(function)) == 2 and _always_agrees(unit, function):
            taker = parent(parent(function))
            if taker.type == "block" or parent(function).type == "return_statement":
                taker = enclosing(function, "method_declaration")
            if _TAKES_A_VERIFIER.match(f"{name_of(taker)} {text(part(taker, 'type'))}"):
                yield unit.hit(RULE, function, _ANY_HOST)
    named = [(text(node), node) for node in unit.mentions_of_any(_TRUST_ANYONE)]
    for name, node in (*named, *unit.creations):
        if name in _TRUST_ANYONE and parent(node).type != "scoped_identifier":
            yield unit.hit(RULE, node, f"`{name}` accepts any server.")


def _switches(unit: Unit) -> Iterator[Hit]:
    for call in unit.calls(*_SWITCHES):
        if [*map(text, arguments(call))] == [_SWITCHES[name_of(call)]]:
            yield unit.hit(RULE, call, f"`{name_of(call)}` switches a check of the server off.")
    for call in unit.calls("setProperty", "put") if unit.nodes("string_literal") else ():
        if _SWITCHED_OFF.match(tokens(part(call, "arguments"))):
            yield unit.hit(RULE, call, "This property switches a check of the server off.")


def _csrf(unit: Unit) -> Iterator[Hit]:
    for call in unit.calls("csrf"):
        then = name_of(parent(call)) if part(parent(call), "object") == call else ""
        if then == "disable" or re.search(r"(::|\.)disable\b", text(part(call, "arguments"))):
            # Without a session's cookie, a forged request has nobody's rights.
            severity = Severity.INFO if b"STATELESS" in unit.data else None
            message = "Any site can now send requests in the name of a user who is signed in."
            yield unit.hit("csrf-disabled", part(call, "name"), message, severity)


CHECKS = (_trust_managers, _verifiers, _switches, _csrf)
