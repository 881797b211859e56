"""Which executor a run gets, and who may ask for it."""

import shutil

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.api.inference.v1.inference_pb2 import PURPOSE_CODE
from ferrum.client import (
    CallContext,
    Ferrum,
    InvalidArgumentError,
    PermissionDeniedError,
    PreconditionError,
    UnavailableError,
)
from ferrum.client.context import OPERATOR
from ferrum.services.agent.executors import outside
from ferrum.services.agent.executors.loop import LoopExecutor
from ferrum.services.agent.executors.model import Model
from ferrum.services.agent.executors.protocol import Executor
from ferrum.services.agent.executors.steps.session import StepsExecutor

_BUILT_IN = ("builtin", "loop", "steps")
_ALIASES = {"": "builtin", "built-in": "builtin", "claude-code": "claude", "mini-swe-agent": "mini"}


def require_right(request: pb.StartRunRequest, context: CallContext) -> None:
    """An outside agent gets the network, and the login of whoever runs Ferrum."""
    if OPERATOR in context.scopes:
        return
    if request.agent_command:
        raise PermissionDeniedError(
            "only an operator may start or resume a run whose agent is a command; use `ferrum run`",
            field="agent_command",
        )
    if _name(request) in outside.NAMES and context.principal != "local":
        raise PermissionDeniedError(
            "only an operator's token may start an outside agent, over gRPC and not as a tool; "
            "use the built-in one",
            field="agent",
        )


async def choose_executor(
    ferrum: Ferrum, request: pb.StartRunRequest
) -> tuple[Executor, list[str]]:
    """With what the user should know of it."""
    name = _name(request)
    if request.profile and name != "codex":
        raise InvalidArgumentError(
            "only Codex has profiles; leave out `profile`, or set `agent` to codex", field="profile"
        )
    if name not in _BUILT_IN:
        executor = await outside.open_executor(
            ferrum,
            name=name,
            command=request.agent_command,
            model=request.model,
            profile=request.profile,
            provider=request.provider,
        )
        return executor, []
    wanted = f"{request.provider}/{request.model}" if request.provider else request.model
    try:
        described = await ferrum.inference.describe_model(model=wanted, purpose=PURPOSE_CODE)
    except (PreconditionError, UnavailableError) as error:
        if request.agent or not (others := _alternatives(ferrum.context)):
            raise
        raise type(error)(
            f"{error}. {others[0]}", field=error.field, reason=error.reason
        ) from error
    model = Model(described)
    steps, notes = StepsExecutor(model), model.notes()
    if described.download_bytes and not request.agent:
        notes += _alternatives(ferrum.context)
    if name == "loop" or (name == "builtin" and model.strong):
        return LoopExecutor(model, fallback=steps if name == "builtin" else None), notes
    return steps, notes


def _alternatives(context: CallContext) -> list[str]:
    path = context.environment.get("PATH", "")
    return [
        f"You have {name} installed; as the agent (--agent {name}), it needs no download."
        for name in ("claude", "codex")
        if shutil.which(name, path=path)
    ][:1]


def _name(request: pb.StartRunRequest) -> str:
    name = request.agent.strip().lower()
    if request.agent_command:
        if name:
            raise InvalidArgumentError("give `agent` or `agent_command`, not both", field="agent")
        return "command"
    name = _ALIASES.get(name, name)
    if name not in (known := (*outside.NAMES, *_BUILT_IN)):
        raise InvalidArgumentError(
            f"there is no agent {request.agent!r}; use one of {', '.join(known)}, or a command",
            field="agent",
        )
    return name
