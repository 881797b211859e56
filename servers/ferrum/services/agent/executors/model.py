"""The built-in agent's model, and what its failures mean for a run."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import aclosing
from typing import Any

from ferrum.api.agent.v1.agent_pb2 import ENFORCEMENT_RESERVED, Executor
from ferrum.api.inference.v1 import inference_pb2 as pb
from ferrum.client import (
    Ferrum,
    FerrumError,
    PermissionDeniedError,
    UnauthenticatedError,
    UnavailableError,
)
from ferrum.core.database import OUTAGE
from ferrum.services.agent.executors.protocol import (
    Assignment,
    ExecutorError,
    Hindrance,
    PausedError,
)
from ferrum.services.agent.spending import BUILT_IN
from ferrum.services.agent.texts import gigabytes

_CHARACTERS_PER_TOKEN = 3
_ENDS_OF_A_BLOCK = ("\n```\n", "\n``\n")
_HOSTS_WITH_OPTIONAL_KEYS = ("openai", "ollama")
_LONGEST_REPLY = {"deepseek": 8192}
"""Hosts that refuse a request for more."""


class Model:
    """The model of a run, which all of its tasks share."""

    def __init__(self, description: pb.DescribeModelResponse) -> None:
        self.name = description.model
        self.hosted = description.hosted
        self.strong = self.hosted and description.tier != "ollama"
        """A guess from where it runs."""
        self.context_tokens = description.context_tokens or 100_000
        quarter = self.context_tokens // 4
        longest = _LONGEST_REPLY.get(description.tier, 16_000) if self.hosted else 1024
        self.max_tokens = min(quarter, longest)
        self.room = min(quarter * _CHARACTERS_PER_TOKEN, 120_000 if self.hosted else 6000)
        """How many characters of source a prompt should hold."""
        self._tier = description.tier
        self._ready = description.ready
        self._download_bytes = description.download_bytes
        self._pulling = asyncio.Lock()

    def about(self, name: str) -> Executor:
        return Executor(
            name=name,
            model=self.name,
            login=self._login(),
            download_bytes=self._download_bytes,
            enforcement=ENFORCEMENT_RESERVED,
        )

    def notes(self) -> list[str]:
        if self.hosted:
            terms = ", at your expense" if self.strong else ""
            return [f"The code that each task is about is sent to {self.name}{terms}."]
        if self._download_bytes:
            size = gigabytes(self._download_bytes)
            return [f"{self.name} will be downloaded from Hugging Face, once: {size}."]
        return []

    def at(self, assignment: Assignment) -> "TaskModel":
        return TaskModel(self, assignment)

    async def pull(self, ferrum: Ferrum, report: Callable[[str], None]) -> None:
        """Make it ready. Of tasks that come together, the first downloads and the others wait."""
        if self._pulling.locked():
            report(f"waiting for the download of {self.name}")
        async with self._pulling:
            if self._ready:
                return
            try:
                async with aclosing(ferrum.inference.pull_model(model=self.name)) as steps:
                    async for step in steps:
                        share, size = step.done_bytes / (step.total_bytes or 1), step.total_bytes
                        report(f"{step.stage} {self.name}: {share:.0%} of {gigabytes(size)}")
            except FerrumError as error:
                raise ExecutorError(str(error)) from error
            self._ready = True

    def _login(self) -> str:
        if not self.hosted:
            return ""
        variable = f"{self._tier.upper()}_API_KEY"
        return f"{variable}, if it is set" if self._tier in _HOSTS_WITH_OPTIONAL_KEYS else variable


class TaskModel:
    """The model at one task, which its calls are charged to.

    A call raises:
        PausedError: The host is limiting the rate, is down, or refuses the key.
        LimitExceededError: Its `reason` is `budget` or `context`.
        ExecutorError: The model can't be had.
    """

    def __init__(self, model: Model, assignment: Assignment) -> None:
        self.hosted, self.strong = model.hosted, model.strong
        self.room = model.room
        self.max_tokens = model.max_tokens
        self.charge = pb.Charge(agent=BUILT_IN, task=assignment.task.id)
        self._model = model
        self._ferrum = assignment.ferrum
        self._report, self._keepsake = assignment.report, assignment.keepsake

    async def ask(
        self, prompt: str, doing: str, *, seed: int, system: str, one_block: bool = False
    ) -> str:
        """The reply to a prompt. A small model's is the likeliest for seed 0, and else a sample.

        With `one_block` a small model is stopped after its first block of code, since it can go on
        second-guessing that for minutes.
        """
        stop = _ENDS_OF_A_BLOCK if one_block and not self.strong else ()
        sampling = {} if self.strong else {"temperature": 0.9 if seed else 0, "seed": seed}
        reply = await self._generate(
            self._ferrum,
            doing,
            system=system,
            messages=[pb.Message(role=pb.ROLE_USER, content=prompt)],
            max_tokens=self.max_tokens,
            stop=stop,
            **sampling,
        )
        # The stop string is left out, and not every host says that it met one.
        if stop and reply.stop_reason != pb.STOP_REASON_MAX_TOKENS and reply.text.count("```") % 2:
            return reply.text.rstrip().removesuffix("\n``") + "\n```"
        return reply.text

    async def converse(
        self,
        messages: Sequence[pb.Message],
        doing: str,
        *,
        system: str,
        tools: Sequence[pb.Tool],
        max_tokens: int,
    ) -> pb.GenerateResponse:
        """The next turn. The episode doesn't note it, since each call repeats all earlier ones."""
        unnoted = self._ferrum.using(self._ferrum.context)
        return await self._generate(
            unnoted, doing, system=system, messages=messages, tools=tools, max_tokens=max_tokens
        )

    async def _generate(self, ferrum: Ferrum, doing: str, **request: Any) -> pb.GenerateResponse:
        if not self._keepsake:
            return await self._pay_for(ferrum, doing, request)
        name = self._keepsake.name_of(pb.GenerateRequest(**request))
        if not (reply := self._keepsake.read(name, pb.GenerateResponse)):
            self._keepsake.write(name, reply := await self._pay_for(ferrum, doing, request))
        return reply

    async def _pay_for(
        self, ferrum: Ferrum, doing: str, request: dict[str, Any]
    ) -> pb.GenerateResponse:
        await self._model.pull(ferrum, self._report)
        self._report(doing)
        asked = time.monotonic()
        try:
            return await ferrum.inference.generate(
                model=self._model.name, purpose=pb.PURPOSE_CODE, charge=self.charge, **request
            )
        except FerrumError as error:
            if error.reason in ("budget", "context", OUTAGE):
                raise
            if hindrance := self._hindrance(error):
                pause = PausedError(hindrance, str(error), error.retry_after)
                pause.lost_seconds = time.monotonic() - asked
                raise pause from error
            raise ExecutorError(str(error)) from error

    def _hindrance(self, error: FerrumError) -> Hindrance | None:
        if error.reason == "rate":
            return Hindrance.RATE_LIMIT
        if not self.hosted:
            return None
        refused = isinstance(error, UnauthenticatedError | PermissionDeniedError)
        if refused or error.reason == "credit":
            return Hindrance.LOGIN
        return Hindrance.OUTAGE if isinstance(error, UnavailableError) else None
