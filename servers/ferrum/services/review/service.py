"""The review servicer."""

import json
from dataclasses import replace

from ferrum.api.review.v1 import review_pb2 as pb
from ferrum.client import CallContext, Channel, InvalidArgumentError
from ferrum.core.operations import Operations
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.core.workspace import choose_workspace
from ferrum.services.review.engine import rules
from ferrum.services.review.languages import RULES
from ferrum.services.review.reports import markdown, sarif
from ferrum.services.review.review import Review

_PAGE = 50


class ReviewService(Service):
    def __init__(self, settings: Settings, channel: Channel) -> None:
        super().__init__(settings, channel)
        self._operations: Operations[pb.ReviewCodeResponse] = Operations("review")
        self._running: dict[str, Review] = {}

    async def review_code(
        self, request: pb.ReviewCodeRequest, context: CallContext
    ) -> pb.ReviewCodeResponse:
        id = request.id
        if request.cancel and not id:
            raise InvalidArgumentError("`cancel` needs the `id` of the review to stop")
        if request.cancel:
            task = await self._operations.cancel(id, context)
        elif id:
            task = await self._operations.wait(id, context)
        else:
            folder, id = choose_workspace(context, request.workspace), self._operations.new_id()
            lasting = replace(context.within(folder), deadline=None, patience=None)
            review = Review(id, request, folder, self.clients(lasting))
            task = await self._operations.run(id, self._run(id, review), context)
        if not task.done():
            doing = self._running[id].doing if id in self._running else "starting"
            summary = f"{doing}; call again with this id to wait for it"
            return pb.ReviewCodeResponse(id=id, status=pb.STATUS_RUNNING, summary=summary)
        if task.cancelled():
            return pb.ReviewCodeResponse(id=id, status=pb.STATUS_CANCELLED)
        return _page(id, task.result(), request)

    async def list_rules(
        self, request: pb.ListRulesRequest, context: CallContext
    ) -> pb.ListRulesResponse:
        ids = rules.named(RULES, request.ids, "ids")
        if not ids:
            return pb.ListRulesResponse(rules=map(_described, RULES))
        told = (_described(id, "explanation", "fix", "fires", "quiet") for id in RULES if id in ids)
        return pb.ListRulesResponse(rules=told)

    @property
    def busy(self) -> bool:
        return self._operations.busy

    async def end_work(self) -> None:
        await self._operations.aclose()

    async def _run(self, id: str, review: Review) -> pb.ReviewCodeResponse:
        self._running[id] = review
        try:
            return await review.run()
        finally:
            del self._running[id]


def _page(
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


def _described(id: str, *more: str) -> pb.Rule:
    rule = RULES[id]
    return pb.Rule(
        id=id,
        title=rule.title,
        category=pb.Category.Value(f"CATEGORY_{rule.category.upper()}"),
        severity=pb.Severity.ValueType(rule.severity),
        cwe=rule.cwe,
        **{name: getattr(rule, name) for name in more},
    )
