"""One reply, through as many attempts and models as it takes."""

import asyncio
import random
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing

from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.client import FerrumError, InvalidArgumentError, UnavailableError
from ferrum.client.errors import error_for
from ferrum.core.database import OUTAGE
from ferrum.services.inference import messages, schemas
from ferrum.services.inference.engine import (
    Prompt,
    Reply,
    StopReason,
    TransientError,
    Usage,
    guess_tokens,
    prompt_bytes,
)
from ferrum.services.inference.meter import Attempt, Meter
from ferrum.services.inference.tiers import Target

RETRY_PAUSES = (0.5, 2.0)
MAX_PAUSE_SECONDS = 20

# What a chat template or a host may add to the caller's words, at most.
_TOKENS_AROUND_A_PROMPT = 256
_TOKENS_AROUND_A_TURN = 16
_TOKENS_OF_INSTRUCTIONS = 1024

Piece = pb.StreamGenerationResponse


class Generation:
    def __init__(self, prompt: Prompt, target: Callable[[str], Target], meter: Meter) -> None:
        self._prompt, self._target, self._meter = prompt, target, meter
        self._failures: list[str] = []
        self._begun = False
        """The caller has some of a reply, so no other can take its place."""

    async def pieces(self, chain: Sequence[str]) -> AsyncGenerator[Piece, None]:
        errors: dict[str, FerrumError] = {}
        for name in chain:
            for pause in (*RETRY_PAUSES, None):
                try:
                    async with aclosing(self._attempt(self._target(name))) as pieces:
                        async for piece in pieces:
                            yield piece
                    return
                except TransientError as failure:
                    errors[name] = failure.error
                    if pause is not None:
                        pause = max(failure.after or 0, pause * random.uniform(0.75, 1))
                except FerrumError as error:
                    errors[name] = error
                    pause = None
                if self._begun or _would_befall_any_model(errors[name]):
                    raise errors[name]
                self._failures.append(f"{name}: {errors[name]}")
                if pause is None or pause > MAX_PAUSE_SECONDS:
                    break
                await asyncio.sleep(pause)
        raise _summed_up(errors)

    async def _attempt(self, target: Target) -> AsyncGenerator[Piece, None]:
        attempt = Attempt(provider=target.provider, model=target.id, most=self._most())
        reply, tier = None, ""
        async with (
            target.queue.turn(),
            self._meter.metering(attempt),
            aclosing(target.generate(self._prompt)) as events,
        ):
            try:
                async for event in events:
                    if isinstance(event, Reply):
                        reply, attempt.usage = event, event.usage
                    elif isinstance(event, Usage):
                        attempt.usage = event
                    elif event and self._prompt.streamed:
                        tier = tier or await target.tier()
                        self._begun = True
                        model = target.answered_as(attempt.usage.model)
                        yield Piece(text=event, model=model, tier=tier)
                    if attempt.lapse and not reply:
                        raise attempt.lapse
            except asyncio.CancelledError:
                # A host that has yet to answer may still charge for reading the prompt.
                if attempt.usage == Usage() and target.provider != "local":
                    attempt.usage = Usage(input_tokens=guess_tokens(self._prompt), estimated=True)
                raise
            response = await self._checked(reply, target)
        response.failures.extend(self._failures)
        if self._meter.cost is not None:
            response.cost = f"{self._meter.cost:f}"
        yield Piece(model=response.model, tier=response.tier, reply=response)

    async def _checked(self, reply: Reply | None, target: Target) -> pb.GenerateResponse:
        if reply is None:
            raise UnavailableError(f"{target.model} ended without a reply; try again")
        claims_to_be_whole = reply.stop_reason in (StopReason.END_TURN, StopReason.STOP_SEQUENCE)
        if self._prompt.schema is not None and claims_to_be_whole:
            await asyncio.to_thread(schemas.check, reply.text, self._prompt.schema)
        if self._prompt.tool_choice == "required" and reply.stop_reason is StopReason.END_TURN:
            raise UnavailableError(f"{target.model} called no tool, though it had to; try again")
        try:
            return messages.response(reply, target.answered_as(reply.usage.model))
        except FerrumError as error:
            raise UnavailableError(f"{target.model} made an unusable tool call: {error}") from None

    def _most(self) -> Usage:
        prompt = self._prompt
        added = _TOKENS_AROUND_A_PROMPT + _TOKENS_AROUND_A_TURN * len(prompt.turns)
        if prompt.tools or prompt.schema:
            added += _TOKENS_OF_INSTRUCTIONS
        return Usage(input_tokens=prompt_bytes(prompt) + added, output_tokens=prompt.max_tokens)


def _would_befall_any_model(error: FerrumError) -> bool:
    return error.reason == OUTAGE or (isinstance(error, InvalidArgumentError) and bool(error.field))


def _summed_up(errors: dict[str, FerrumError]) -> FerrumError:
    first, *others = errors.values()
    if not others:
        return first
    causes = "\n".join(f"{name}: {error}" for name, error in errors.items())
    message = f"none of the models answered.\n{causes}"
    summed = error_for(first.status, message, first.field, first.reason)
    # The route is worth another try as soon as any of its hosts is.
    summed.retry_after = min(error.retry_after or 0 for error in errors.values()) or None
    return summed
