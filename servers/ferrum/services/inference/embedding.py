"""Vectors for texts, from the retrieval engine's model or from a host."""

import asyncio

from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.client import CallContext, InvalidArgumentError, UnavailableError
from ferrum.core.settings import Settings
from ferrum.engines.retrieval.model import shared_model
from ferrum.services.inference import hosted, names
from ferrum.services.inference.engine import TransientError, Usage, guess_tokens_of
from ferrum.services.inference.meter import Attempt, Meter
from ferrum.services.inference.queues import Queue
from ferrum.services.inference.tiers import Tiers

TIER = "onnxruntime"

_MARKERS_OF_A_TEXT = 8


class Embedder:
    def __init__(self, settings: Settings, tiers: Tiers) -> None:
        self._tiers = tiers
        self._model = shared_model(settings.embedding_model, settings.home)
        self._queue = Queue("an embedding model", at_once=4)

    async def embed(
        self, request: pb.EmbedRequest, context: CallContext, meter: Meter
    ) -> pb.EmbedResponse:
        texts, name = list(request.texts), request.model.strip()
        if "" in texts:
            field = f"texts[{texts.index('')}]"
            raise InvalidArgumentError(f"`{field}` is empty", field=field)
        most = Usage(input_tokens=sum(len(text.encode()) + _MARKERS_OF_A_TEXT for text in texts))
        if name in ("", self._model.name):
            async with self._queue.turn():
                return await self._here(texts, most, meter)
        if isinstance(model := names.parse(name), names.HostedModel):
            async with self._tiers.queue(model.host).turn():
                return await _hosted(model, texts, most, context, meter)
        raise InvalidArgumentError(
            f"the only local model that embeds is {self._model.name}, which FERRUM_EMBEDDING_MODEL "
            "sets; leave `model` out, or name a hosted one",
            field="model",
        )

    async def _here(self, texts: list[str], most: Usage, meter: Meter) -> pb.EmbedResponse:
        if (encoder := await asyncio.to_thread(self._model.encoder)) is None:
            raise UnavailableError(f"there is no embedding model: {self._model.absence}")
        response = pb.EmbedResponse(model=self._model.name, tier=TIER)
        attempt = Attempt(provider="local", model=self._model.name, most=most)
        async with meter.metering(attempt):
            for text in texts:
                vector, tokens, truncated = await asyncio.to_thread(encoder.embed, text)
                response.embeddings.add(values=vector, truncated=truncated)
                response.input_tokens += tokens
                attempt.usage = Usage(input_tokens=response.input_tokens)
        return response


async def _hosted(
    model: names.HostedModel, texts: list[str], most: Usage, context: CallContext, meter: Meter
) -> pb.EmbedResponse:
    host = hosted.connect(model, context.providers)
    attempt = Attempt(provider=host.provider, model=host.id, most=most)

    def estimate() -> None:
        attempt.usage = Usage(input_tokens=guess_tokens_of(texts), estimated=True)

    async with meter.metering(attempt):
        try:
            vectors, attempt.usage = await host.embed(texts, accepted=estimate)
        except TransientError as failure:
            raise failure.error from failure
        except asyncio.CancelledError:
            estimate()  # A host that has yet to answer may still charge for the texts.
            raise
    return pb.EmbedResponse(
        embeddings=[pb.Embedding(values=vector) for vector in vectors],
        model=str(model),
        tier=host.tier,
        input_tokens=attempt.usage.input_tokens,
    )
