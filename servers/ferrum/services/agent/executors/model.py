"""The model of a run."""

import copy
from collections.abc import Callable
from contextlib import aclosing
from typing import Self

from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.client import Ferrum, FerrumError, LimitExceededError
from ferrum.services.agent.executors.steps.prompts import SYSTEM

_CHARACTERS_PER_TOKEN = 3


class ModelError(Exception):
    """The model can't be had, so no further task can be worked either."""


class Model:
    def __init__(
        self, description: pb.DescribeModelResponse, report: Callable[[str], None]
    ) -> None:
        self.name = description.model
        self.hosted = description.hosted
        self._ready = description.ready
        self._download_bytes = description.download_bytes
        self._report = report
        self._charge = pb.Charge(agent="ferrum")
        context = description.context_tokens or 100_000
        self._max_tokens = min(context // 4, 16_000 if self.hosted else 1024)
        self.room = min(context // 4 * _CHARACTERS_PER_TOKEN, 120_000 if self.hosted else 6000)
        """How many characters of source a prompt should hold."""

    def charged_to(self, task: str) -> Self:
        model = copy.copy(self)
        model._charge = pb.Charge(agent=self._charge.agent, task=task)
        return model

    def notes(self) -> list[str]:
        if self.hosted:
            return [f"The code that each task is about is sent to {self.name}, at your expense."]
        if self._download_bytes:
            size = _gigabytes(self._download_bytes)
            return [f"{self.name} will be downloaded from Hugging Face, once: {size}."]
        return []

    async def ask(self, ferrum: Ferrum, prompt: str, doing: str, *, seed: int) -> str:
        """The reply to a prompt: the likeliest one for seed 0, and else a sample."""
        await self._pull(ferrum)
        self._report(doing)
        try:
            reply = await ferrum.inference.generate(
                model=self.name,
                purpose=pb.PURPOSE_CODE,
                charge=self._charge,
                system=SYSTEM,
                messages=[pb.Message(role=pb.ROLE_USER, content=prompt)],
                max_tokens=self._max_tokens,
                temperature=None if self.hosted else 0.7 if seed else 0,
                seed=None if self.hosted else seed,
            )
        except LimitExceededError:
            raise
        except FerrumError as error:
            raise ModelError(str(error)) from error
        return reply.text

    async def _pull(self, ferrum: Ferrum) -> None:
        if self._ready:
            return
        try:
            async with aclosing(ferrum.inference.pull_model(model=self.name)) as steps:
                async for step in steps:
                    share, size = step.done_bytes / (step.total_bytes or 1), step.total_bytes
                    self._report(f"{step.stage} {self.name}: {share:.0%} of {_gigabytes(size)}")
        except FerrumError as error:
            raise ModelError(str(error)) from error
        self._ready = True


def _gigabytes(size: int) -> str:
    return f"{size / 1e9:.2f} GB"
