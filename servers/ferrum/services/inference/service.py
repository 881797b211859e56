"""The inference servicer."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from functools import partial

from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.client import CallContext, Channel, InvalidArgumentError
from ferrum.core.operations import Operations
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.services.inference import messages, names
from ferrum.services.inference.embedding import Embedder
from ferrum.services.inference.engine import TransientError, guess_tokens
from ferrum.services.inference.generation import Generation, Piece
from ferrum.services.inference.library import Library
from ferrum.services.inference.listing import Listing
from ferrum.services.inference.local import LocalModels
from ferrum.services.inference.meter import Meters
from ferrum.services.inference.routes import Routes, purpose_name
from ferrum.services.inference.tiers import Tiers


class InferenceService(Service):
    def __init__(self, settings: Settings, channel: Channel) -> None:
        super().__init__(settings, channel)
        self._library = Library(settings)
        self._local = LocalModels(settings, self._library)
        self._tiers = Tiers(self._library, self._local)
        self._listing = Listing(self._library, self._local)
        self._embedder = Embedder(settings, self._tiers)
        self._meters = Meters(self.clients)
        self._generations: Operations[pb.GenerateResponse] = Operations("generation")

    async def generate(
        self, request: pb.GenerateRequest, context: CallContext
    ) -> pb.GenerateResponse:
        id = self._generations.new_id()
        work = _whole(self._pieces(request, context, streamed=False))
        return _state(id, await self._generations.run(id, work, context))

    def stream_generation(
        self, request: pb.GenerateRequest, context: CallContext
    ) -> AsyncGenerator[Piece, None]:
        return self._pieces(request, context, streamed=True)

    async def wait_generation(
        self, request: pb.WaitGenerationRequest, context: CallContext
    ) -> pb.WaitGenerationResponse:
        wait = self._generations.cancel if request.cancel else self._generations.wait
        task = await wait(request.id, context)
        return pb.WaitGenerationResponse(generation=_state(request.id, task))

    async def embed(self, request: pb.EmbedRequest, context: CallContext) -> pb.EmbedResponse:
        meter = self._meters.of(context, request.charge, "embedding")
        return await self._embedder.embed(request, context, meter)

    async def count_tokens(
        self, request: pb.CountTokensRequest, context: CallContext
    ) -> pb.CountTokensResponse:
        prompt = messages.conversation(request)
        target = self._tiers.target(self._name(request.model, context), context)
        try:
            tokens = await target.count_tokens(prompt)
        except TransientError as failure:
            raise failure.error from failure
        return pb.CountTokensResponse(
            tokens=guess_tokens(prompt) if tokens is None else tokens,
            estimated=tokens is None,
            model=str(target.model),
        )

    async def list_models(
        self, request: pb.ListModelsRequest, context: CallContext
    ) -> pb.ListModelsResponse:
        return await self._listing.models(self._routes(context), context)

    async def describe_model(
        self, request: pb.DescribeModelRequest, context: CallContext
    ) -> pb.DescribeModelResponse:
        name = self._name(request.model, context, request.purpose)
        return await self._listing.describe(names.parse(name), context)

    async def pull_model(
        self, request: pb.PullModelRequest, context: CallContext
    ) -> AsyncIterator[pb.PullModelResponse]:
        model = names.parse(self._name(request.model, context))
        if not isinstance(model, names.LocalModel):
            return
        async with aclosing(self._library.pull(model)) as steps:
            async for step in steps:
                yield pb.PullModelResponse(
                    stage=step.stage, done_bytes=step.done_bytes, total_bytes=step.total_bytes
                )

    async def remove_model(
        self, request: pb.RemoveModelRequest, context: CallContext
    ) -> pb.RemoveModelResponse:
        model = names.parse(self._name(request.model, context), may_be_gone=True)
        if not isinstance(model, names.LocalModel):
            raise InvalidArgumentError(
                f"{model} takes no room on this machine; see `ferrum model list`", field="model"
            )
        await self._local.unload(model)
        return pb.RemoveModelResponse(freed_bytes=await self._library.remove(model))

    @property
    def busy(self) -> bool:
        return self._generations.busy or bool(self._meters.pending)

    async def end_work(self) -> None:
        await self._generations.aclose()
        await self._meters.flush()

    async def aclose(self) -> None:
        await self._local.aclose()

    def _routes(self, context: CallContext) -> Routes:
        return Routes(self.settings, context, self._library.is_ready)

    def _name(
        self,
        requested: str,
        context: CallContext,
        purpose: pb.Purpose.ValueType = pb.PURPOSE_UNSPECIFIED,
    ) -> str:
        return self._routes(context).chain(requested, purpose)[0]

    def _pieces(
        self, request: pb.GenerateRequest, context: CallContext, *, streamed: bool
    ) -> AsyncGenerator[Piece, None]:
        chain = self._routes(context).chain(request.model, request.purpose, *request.fallbacks)
        meter = self._meters.of(context, request.charge, purpose_name(request.purpose))
        target = partial(self._tiers.target, context=context)
        return Generation(messages.prompt(request, streamed=streamed), target, meter).pieces(chain)


async def _whole(pieces: AsyncGenerator[Piece, None]) -> pb.GenerateResponse:
    async with aclosing(pieces):
        return (await anext(pieces)).reply


def _state(id: str, task: asyncio.Task[pb.GenerateResponse]) -> pb.GenerateResponse:
    if not task.done():
        return pb.GenerateResponse(id=id, status=pb.STATUS_RUNNING)
    if task.cancelled():
        return pb.GenerateResponse(id=id, status=pb.STATUS_CANCELLED)
    response = task.result()
    response.id = id
    return response
