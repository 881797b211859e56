"""A role that is played on this machine: by a model, or by an agent that is a program."""

import json
from dataclasses import dataclass, field, replace

from ferrum.api.agent.v1 import agent_pb2 as agent
from ferrum.api.agent.v1.agent_client import AgentClient
from ferrum.api.agent.v1.exercise_pb2 import Exercise
from ferrum.api.common.v1.value_pb2 import Value
from ferrum.api.inference.v1 import inference_pb2 as inference
from ferrum.api.team.v1.workflow_pb2 import Member
from ferrum.client import Ferrum
from ferrum.core.settings import Settings
from ferrum.services.team.roles import replies
from ferrum.services.team.roles.requests import Request, as_bytes, as_text

_BUILT_IN = ("", "builtin", "built-in", "loop", "steps")
_NO_REPOSITORY = {".keep": ""}
_ACCEPTED = (agent.TASK_STATUS_VERIFIED, agent.TASK_STATUS_SUSPECT)
_MAX_TOKENS, _MAX_HOSTED_TOKENS = 1024, 8000


@dataclass
class Local:
    member: Member
    ferrum: Ferrum
    settings: Settings
    remembers: bool = False
    namespace: str = ""
    tool_calls: int = field(default=0, init=False)

    async def introduce(self) -> agent.WorkExerciseResponse:
        """Raises whatever would keep it from playing."""
        nothing = Exercise(id="none", text="None.", files=_NO_REPOSITORY)
        return await self._agent.work_exercise(exercise=nothing, terms=self._terms(dry_run=True))

    async def answer(self, request: Request) -> str:
        if request.is_for_code:
            return await self._write_code(request)
        if self.member.command or self.member.agent.lower() not in _BUILT_IN:
            consulted = await self._agent.consult(
                exercise=_exercise(request, request.question),
                terms=self._terms(request.seconds),
                patch=as_bytes(request.patch),
            )
            self.tool_calls = consulted.tool_calls
            return consulted.answer
        return await self._generate(request)

    async def _write_code(self, request: Request) -> str:
        worked = await self._agent.work_exercise(
            exercise=_exercise(request, request.instructions),
            terms=self._terms(request.seconds),
            patch=as_bytes(request.patch),
            advice=request.advice,
            lessons=request.lessons,
            request_id=request.id,
            learn=self.remembers,
            learn_in=self.namespace if self.remembers else "",
        )
        task, self.tool_calls = worked.task, worked.tool_calls
        reply = {"done": task.status in _ACCEPTED, "summary": task.reason}
        reply |= {"job_ids": list(task.job_ids), "episode_id": task.episode_id}
        return json.dumps(reply | {"patch": as_text(worked.patch)})

    async def _generate(self, request: Request) -> str:
        client, member = self.ferrum.inference, self.member
        name = f"{member.provider}/{member.model}" if member.provider else member.model
        model = await client.describe_model(model=name, purpose=inference.PURPOSE_CODE)
        if not model.ready:
            async for _ in client.pull_model(model=model.model):
                pass
        is_prose = request.schema == replies.SECTION
        schema = Value(string_value=json.dumps(replies.closed(request.schema)))
        reply = await client.generate(
            model=model.model,
            system=request.advice,
            messages=[inference.Message(role=inference.ROLE_USER, content=request.instructions)],
            output_schema=None if is_prose else schema,
            max_tokens=_MAX_HOSTED_TOKENS if model.hosted else _MAX_TOKENS,
            temperature=None if model.hosted else 0,
            purpose=inference.PURPOSE_CODE,
            charge=inference.Charge(agent=request.role, task=request.task),
        )
        cut = {"unfinished": True} if reply.stop_reason == inference.STOP_REASON_MAX_TOKENS else {}
        return json.dumps({"text": reply.text} | cut) if is_prose else reply.text

    @property
    def _agent(self) -> AgentClient:
        """The agent server works in a folder, and a document may have none."""
        context = self.ferrum.context
        roots = context.roots or (self.settings.folder("nowhere"),)
        return self.ferrum.using(replace(context, roots=roots)).agent

    def _terms(self, seconds: float = 0, *, dry_run: bool = False) -> agent.StartRunRequest:
        member = self.member
        return agent.StartRunRequest(
            agent=member.agent,
            agent_command=member.command,
            model=member.model,
            profile=member.profile,
            provider=member.provider,
            task_caps=agent.Caps(seconds=seconds),
            dry_run=dry_run,
        )


def _exercise(request: Request, text: str) -> Exercise:
    files = None if request.base else _NO_REPOSITORY
    return Exercise(
        id=request.task, text=text, commit=request.base, files=files, tests=request.tests
    )
