"""What a caller gets of a finished review, and of the rules."""

import json
from collections.abc import Iterable

from ferrum.api.review.v1 import review_pb2 as pb
from ferrum.services.review.engine.rules import named
from ferrum.services.review.languages import RULES
from ferrum.services.review.reports import markdown, sarif
from ferrum.services.review.reports.words import category_named

_PAGE = 50


def page_of(
    id: str, whole: pb.ReviewCodeResponse, request: pb.ReviewCodeRequest
) -> pb.ReviewCodeResponse:
    page = pb.ReviewCodeResponse(id=id)
    page.MergeFrom(whole)
    end = request.offset + (request.limit or _PAGE)
    page.next_offset = end if end < len(page.findings) else 0
    del page.findings[end:], page.findings[: request.offset]
    fired = dict.fromkeys(finding.rule for finding in page.findings)
    page.rules.extend(_described(id, "explanation", "fix") for id in fired)
    if request.format:
        as_sarif = request.format == pb.FORMAT_SARIF
        page.report = json.dumps(sarif.log(page)) if as_sarif else markdown.report(page)
        del page.findings[:], page.rules[:]
    return page


def rules_named(names: Iterable[str]) -> list[pb.Rule]:
    """With their examples; or, if none is named, all of them by title alone."""
    if not (ids := named(RULES, names, "ids")):
        return [_described(id) for id in RULES]
    return [_described(id, "explanation", "fix", "fires", "quiet") for id in RULES if id in ids]


def _described(id: str, *more: str) -> pb.Rule:
    rule = RULES[id]
    return pb.Rule(
        id=id,
        title=rule.title,
        category=category_named(rule.category),
        severity=pb.Severity.ValueType(rule.severity),
        cwe=rule.cwe,
        **{name: getattr(rule, name) for name in more},
    )
