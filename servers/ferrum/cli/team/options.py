"""A team and its goal, as they are typed."""

import re
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import click

from ferrum.api.team.v1 import workflow_pb2 as pb
from ferrum.api.team.v1.team_pb2 import SubmitRequest
from ferrum.cli.common.budgets import caps_of
from ferrum.cli.common.models import BUILT_IN, model_name
from ferrum.cli.common.options import request_id_option, stacked
from ferrum.cli.common.parameters import SPAN, TEXT, Span
from ferrum.client import InvalidArgumentError
from ferrum.core.text import read_document

MAILBOX = "workers"
"""Where `ferrum plan` leaves its steps, and `ferrum worker` looks for them."""

WHO = (
    "claude, codex or mini; or any of agent=NAME, model=NAME, profile=NAME and provider=NAME with "
    "commas between them; or mailbox=NAME, a2a=URL or command=CMD."
)
_ROLES = ("planner", "implementer", "reviewer", "integrator")


def names(kind: Any) -> list[str]:
    return [name.partition("_")[2].lower().replace("_", "-") for name in kind.keys()[1:]]


def choice(kind: Any, given: str) -> Any:
    """The value of an enum that `reviewer-loop` names."""
    if (name := given.strip().lower().replace("_", "-")) not in names(kind):
        raise InvalidArgumentError(f"{given!r} is none of {', '.join(names(kind))}")
    return kind.values()[1 + names(kind).index(name)]


def member_of(text: str) -> pb.Member:
    if whole := re.fullmatch(r"(?is)\s*(command|a2a)\s*=\s*(.+)", text):
        return pb.Member(**{whole[1].lower(): whole[2].strip()})
    member = pb.Member()
    for part in map(str.strip, text.split(",")):
        key, _, value = map(str.strip, (part if "=" in part else f"agent={part}").partition("="))
        if not value or key.lower() not in ("agent", "model", "profile", "provider", "mailbox"):
            raise InvalidArgumentError(f"{part!r} doesn't say who plays a role. Use {WHO}")
        setattr(member, key.lower(), value)
    if member.agent.lower() in BUILT_IN:
        member.model = model_name(member.model)
    return member


def everyone(agent: str | None, model: str | None) -> pb.Member:
    member = pb.Member() if agent is None else member_of(agent)
    if model is not None:
        member.model = model_name(model) if member.agent.lower() in BUILT_IN else model
    return member


agent_option = click.option("--agent", type=TEXT, metavar="WHO", help=f"Who does the work: {WHO}")
model_option = click.option("--model", type=TEXT, metavar="NAME", help="Its model.")
budget_option = click.option(
    "--budget", type=TEXT, multiple=True, metavar="USD", help="For all roles. Or as in 2Mtokens."
)
time_option = click.option("--time", type=SPAN, help="The most time at work, such as 2h.")
rounds_option = click.option(
    "--rounds", type=click.IntRange(1, 20), metavar="N", help="At most.  [default: 3]"
)
_options = stacked(
    click.argument("goal", type=TEXT, required=False),
    click.option("--file", type=click.Path(path_type=Path), help="Read the goal from this file."),
    click.option("--document", is_flag=True, help="Write a document, and change no code."),
    click.option("--test", "tests", type=TEXT, multiple=True, metavar="PATH", help="It must pass."),
    agent_option,
    model_option,
    *(
        click.option(f"--{role}", type=TEXT, metavar="WHO", help="For just this role.")
        for role in _ROLES
    ),
    click.option(
        "--shape",
        metavar="NAME",
        help=f"{', '.join(names(pb.Shape))}.  [default: the last for code, and else the third]",
    ),
    click.option(
        "--memory", metavar="NAME", help="isolated, shared or persistent.  [default: persistent]"
    ),
    click.option("--approve-plan", is_flag=True, help="Wait for a person to approve the plan."),
    rounds_option,
    click.option(
        "--fan-out", type=click.IntRange(1, 16), metavar="N", help="Steps at once.  [default: 4]"
    ),
    click.option(
        "--reply-time",
        type=Span(most=30 * 86400, whole=True),
        help="For each reply of a role.  [default: 1h]",
    ),
    budget_option,
    time_option,
    click.option("--webhook", type=TEXT, metavar="URL", help="Send each event here."),
    request_id_option,
)


def submission_options(work: Callable[..., None]) -> Callable[..., None]:
    """Gives the command one argument, `request`."""

    @wraps(work)
    def command(**arguments: Any) -> None:
        own = {name: arguments.pop(name) for name in _NAMES}
        try:
            request = _submission(**own)
        except InvalidArgumentError as error:
            raise click.UsageError(str(error)) from None
        work(request=request, **arguments)

    return _options(command)


def _submission(
    *, goal: str | None, file: Path | None, document: bool, tests: Sequence[str], **given: Any
) -> SubmitRequest:
    if (goal is None) == (file is None):
        raise InvalidArgumentError("give either the goal or --file")
    setup = pb.Setup(
        everyone=everyone(given["agent"], given["model"]),
        shape=given["shape"] and choice(pb.Shape, given["shape"]),
        memory=given["memory"] and choice(pb.Memory, given["memory"]),
        approve_plan=given["approve_plan"],
        rounds=given["rounds"],
        fan_out=given["fan_out"],
        reply_seconds=given["reply_time"],
    )
    for role in (role for role in _ROLES if given[role] is not None):
        getattr(setup, role).CopyFrom(member_of(given[role]))
    return SubmitRequest(
        goal=read_document(file) if file else goal or "",
        kind=pb.KIND_DOCUMENT if document else pb.KIND_UNSPECIFIED,
        setup=setup,
        tests=tests,
        caps=caps_of(given["budget"], given["time"]),
        webhook=given["webhook"],
        request_id=given["request_id"],
    )


_NAMES = (
    *("goal", "file", "document", "tests", "agent", "model", *_ROLES, "shape", "memory"),
    *("approve_plan", "rounds", "fan_out", "reply_time", "budget", "time", "webhook", "request_id"),
)
