"""The report as SARIF 2.1.0, with all that GitHub's code scanning asks for."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from ferrum.api.review.v1 import review_pb2 as pb
from ferrum.client.version import version
from ferrum.services.review.reports.words import category_name, severity_name, whose

MAX_RESULTS = 25_000

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
_LEVELS = {pb.SEVERITY_CRITICAL: "error", pb.SEVERITY_HIGH: "error", pb.SEVERITY_MEDIUM: "warning"}
_SCORES = {pb.SEVERITY_CRITICAL: "9.5", pb.SEVERITY_HIGH: "8.0", pb.SEVERITY_MEDIUM: "5.5"}

Json = dict[str, Any]


def log(review: pb.ReviewCodeResponse) -> Json:
    ids = [rule.id for rule in review.rules]
    problems = [
        {"level": "warning", "message": _message(one.message), "locations": [_location(one)]}
        for one in review.problems
    ]
    run = {
        "tool": {
            "driver": {"name": "Ferrum", "version": version(), "rules": [*map(_rule, review.rules)]}
        },
        "automationDetails": {"id": "ferrum-review/"},
        "columnKind": "unicodeCodePoints",
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": problems}],
        "results": [_result(finding, ids) for finding in review.findings[:MAX_RESULTS]],
    }
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


def _rule(rule: pb.Rule) -> Json:
    tags = [category_name(rule.category), f"external/cwe/cwe-{rule.cwe}"]
    score = {"security-severity": _SCORES.get(rule.severity, "3.0")}
    return {
        "id": rule.id,
        "shortDescription": {"text": rule.title},
        "fullDescription": {"text": rule.explanation},
        "help": {"text": f"{rule.explanation}\n\n{rule.fix}"},
        "defaultConfiguration": {"level": _LEVELS.get(rule.severity, "note")},
        "properties": {"tags": tags} | (score if rule.category == pb.CATEGORY_SECURITY else {}),
    }


def _result(finding: pb.Finding, ids: Sequence[str]) -> Json:
    location = _location(finding)
    location["physicalLocation"]["region"] |= {
        "startColumn": finding.column,
        "endLine": finding.end_line,
        "endColumn": finding.end_column,
    }
    result: Json = {
        "ruleId": finding.rule,
        "ruleIndex": ids.index(finding.rule),
        "level": _LEVELS.get(finding.severity, "note"),
        "message": _message(finding.message),
        "locations": [location],
        "partialFingerprints": {"primaryLocationLineHash": finding.fingerprint},
        "properties": {"severity": severity_name(finding.severity)},
    }
    if finding.flow:
        steps = [{"location": _location(s) | {"message": _message(s.note)}} for s in finding.flow]
        result["codeFlows"] = [{"threadFlows": [{"locations": steps}]}]
    if finding.HasField("opinion"):
        opinion = finding.opinion
        result["properties"]["opinion"] = f"{whose(opinion)}: {opinion.explanation} {opinion.fix}"
    return result


def _location(where: pb.Finding | pb.Step | pb.Problem) -> Json:
    artifact = {"uri": quote(where.path), "uriBaseId": "%SRCROOT%"}
    region = {"region": {"startLine": where.line}} if where.line else {}
    return {"physicalLocation": {"artifactLocation": artifact} | region}


def _message(words: str) -> Json:
    """In SARIF's plain text, brackets make a link, and braces a placeholder."""
    return {"text": re.sub(r"[{}]", r"\g<0>\g<0>", re.sub(r"[\[\]]", r"\\\g<0>", words))}
