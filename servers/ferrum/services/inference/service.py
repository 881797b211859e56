"""The inference servicer."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import aclosing
from pathlib import Path

from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.client import CallContext, Channel
from ferrum.client.errors import InvalidArgumentError, PermissionDeniedError
from ferrum.core.operations import Operations
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.services.inference import hosted, names
from ferrum.services.inference.engine import Prompt, Turn
from ferrum.services.inference.library import Library
from ferrum.services.inference.local import LocalModels

_DEFAULT_MAX_TOKENS = 1024


class InferenceService(Service):
    def __init__(self, settings: Settings, channel: Channel) -> None:
        super().__init__(settings, channel)
        self._library = Library(settings)
        self._local = LocalModels(settings, self._library)
        self._generations: Operations[pb.GenerateResponse] = Operations("generation")

    async def generate(
        self, request: pb.GenerateRequest, context: CallContext
    ) -> pb.GenerateResponse:
        id = self._generations.new_id()
        work = self._answer(self._name(request.model, context), _prompt(request), context)
        return _state(id, await self._generations.run(id, work, context))

    async def wait_generation(
        self, request: pb.WaitGenerationRequest, context: CallContext
    ) -> pb.WaitGenerationResponse:
        task = await self._generations.wait(request.id, context)
        return pb.WaitGenerationResponse(generation=_state(request.id, task))

    async def cancel_generation(
        self, request: pb.CancelGenerationRequest, context: CallContext
    ) -> pb.CancelGenerationResponse:
        task = await self._generations.cancel(request.id, context)
        return pb.CancelGenerationResponse(generation=_state(request.id, task))

    async def describe_model(
        self, request: pb.DescribeModelRequest, context: CallContext
    ) -> pb.DescribeModelResponse:
        name = self._name(request.model, context)
        model = names.parse(name)
        if isinstance(model, names.HostedModel):
            hosted.Account.of(context.providers, model.id)
            return pb.DescribeModelResponse(
                model=name,
                tier=hosted.TIER,
                hosted=True,
                ready=True,
                context_tokens=hosted.CONTEXT_TOKENS,
            )
        plan = await self._library.plan(model)
        return pb.DescribeModelResponse(
            model=name,
            tier=plan.tier,
            ready=plan.ready,
            download_bytes=plan.download_bytes,
            disk_bytes=plan.disk_bytes,
            context_tokens=plan.context_tokens,
        )

    async def pull_model(
        self, request: pb.PullModelRequest, context: CallContext
    ) -> AsyncIterator[pb.PullModelResponse]:
        model = names.parse(self._name(request.model, context))
        if isinstance(model, names.HostedModel):
            return
        async with aclosing(self._library.pull(model)) as steps:
            async for step in steps:
                yield pb.PullModelResponse(
                    stage=step.stage, done_bytes=step.done_bytes, total_bytes=step.total_bytes
                )

    @property
    def busy(self) -> bool:
        return self._generations.busy

    async def aclose(self) -> None:
        await self._generations.aclose()
        await self._local.aclose()

    def _name(self, requested: str, context: CallContext) -> str:
        default = context.model or self.settings.model or names.DEFAULT
        name = requested.strip() or default
        if context.principal != "local" and os.path.isabs(name):
            path = Path(os.path.realpath(name))
            if name != default and not context.reaches(path):
                raise PermissionDeniedError(f"the model {name} is outside this token's roots")
        return name

    async def _answer(self, name: str, prompt: Prompt, context: CallContext) -> pb.GenerateResponse:
        model = names.parse(name)
        if isinstance(model, names.HostedModel):
            account = hosted.Account.of(context.providers, model.id)
            reply = await hosted.AnthropicEngine(model.id, account).generate(prompt)
        else:
            reply = await self._local.generate(model, prompt)
        return pb.GenerateResponse(
            status=pb.STATUS_DONE,
            text=reply.text,
            stop_reason=pb.StopReason.Value(f"STOP_REASON_{reply.stop_reason.name}"),
            model=name,
            tier=reply.tier,
            usage=pb.Usage(
                input_tokens=reply.input_tokens,
                cache_read_tokens=reply.cache_read_tokens,
                cache_write_tokens=reply.cache_write_tokens,
                output_tokens=reply.output_tokens,
            ),
        )


def _prompt(request: pb.GenerateRequest) -> Prompt:
    if request.messages[-1].role != pb.ROLE_USER:
        raise InvalidArgumentError("the last of the messages must be the user's")
    if "" in request.stop:
        raise InvalidArgumentError("a stop string can't be empty")
    return Prompt(
        system=request.system,
        turns=tuple(
            Turn("user" if message.role == pb.ROLE_USER else "assistant", message.content)
            for message in request.messages
        ),
        max_tokens=request.max_tokens or _DEFAULT_MAX_TOKENS,
        temperature=request.temperature,
        seed=request.seed if request.HasField("seed") else None,
        stop=tuple(request.stop),
    )


def _state(id: str, task: asyncio.Task[pb.GenerateResponse]) -> pb.GenerateResponse:
    if not task.done():
        return pb.GenerateResponse(id=id, status=pb.STATUS_RUNNING)
    if task.cancelled():
        return pb.GenerateResponse(id=id, status=pb.STATUS_CANCELLED)
    response = task.result()
    response.id = id
    return response
