"""The review servicer."""

from dataclasses import replace

from ferrum.api.review.v1 import review_pb2 as pb
from ferrum.client import CallContext, Channel, InvalidArgumentError, PermissionDeniedError
from ferrum.core.operations import Operations
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.core.workspace import choose_workspace
from ferrum.services.review.answers import page_of, rules_named
from ferrum.services.review.review import Review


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
            raise InvalidArgumentError("`cancel` needs the `id` of the review to stop", field="id")
        if request.explain and context.read_only:
            message = "this token is read-only, and `explain` may spend money or download a model"
            raise PermissionDeniedError(message, field="explain")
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
        return page_of(id, task.result(), request)

    async def list_rules(
        self, request: pb.ListRulesRequest, context: CallContext
    ) -> pb.ListRulesResponse:
        return pb.ListRulesResponse(rules=rules_named(request.ids))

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
