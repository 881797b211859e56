"""All that can be found wrong before an experiment begins, and what it will cost."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal

from ferrum.api.agent.v1 import agent_pb2 as agent
from ferrum.api.evals.v1.evals_pb2 import Selection
from ferrum.api.experiments.v1 import experiments_pb2 as pb
from ferrum.api.team.v1.workflow_pb2 import Member
from ferrum.client import CallContext, Ferrum, InvalidArgumentError, PermissionDeniedError
from ferrum.client.context import OPERATOR
from ferrum.services.experiments import suites
from ferrum.services.experiments.trials import Setting, agents, terms_of


def completed(
    request: pb.StartExperimentRequest, context: CallContext
) -> pb.StartExperimentRequest:
    """The request with its suite's exercises, and a name for each set-up."""
    plan = pb.StartExperimentRequest()
    plan.CopyFrom(request)
    if not plan.design:
        raise InvalidArgumentError("set `design` to compare or continual", field="design")
    if not (plan.suite or plan.exercises):
        raise InvalidArgumentError(f"name a suite: {suites.BUNDLED}, or a file", field="suite")
    if not plan.exercises:
        plan.exercises.extend(suites.load(plan.suite, context.roots[0], context))
    suites.require_distinct(plan.exercises)
    if plan.design == pb.DESIGN_CONTINUAL and (plan.a.lessons or plan.a.lesson_ids):
        raise InvalidArgumentError(
            "a continual experiment learns its own lessons; give `a` none", field="a"
        )
    for arm in (plan.a, plan.b):
        if arm.HasField("team"):
            _check_team(arm, plan.design)
    plan.a.name = plan.a.name or "a"
    if plan.design == pb.DESIGN_COMPARE:
        plan.b.name = plan.b.name or "b"
        if plan.a.name == plan.b.name:
            plan.a.name, plan.b.name = f"a: {plan.a.name}"[:200], f"b: {plan.b.name}"[:200]
    return plan


def _check_team(arm: pb.Arm, design: pb.Design.ValueType) -> None:
    if design != pb.DESIGN_COMPARE:
        problem = "a team can only be compared; set `design` to compare"
    elif arm.lessons or arm.lesson_ids or arm.instructions:
        problem = "a team's memory stands for `lessons` and `instructions`; leave those out"
    elif any(isinstance(value, Member) for _, value in arm.team.ListFields()):
        problem = "the set-up's agent or model plays every role of a team; name no members"
    elif arm.team.approve_plan:
        problem = "nobody approves anything in an experiment; leave out `approve_plan`"
    else:
        return
    raise InvalidArgumentError(problem, field="team")


def check_caps(caps: agent.Caps) -> None:
    if caps.usd and not re.fullmatch(r"[0-9]*\.?[0-9]+", caps.usd):
        raise InvalidArgumentError(
            f"{caps.usd!r} is no amount of dollars, such as 0.50", field="caps.usd"
        )


def require_right(plan: pb.StartExperimentRequest, context: CallContext) -> None:
    if OPERATOR not in context.scopes and (plan.a.agent_command or plan.b.agent_command):
        raise PermissionDeniedError(
            "only an operator may have a command as a set-up's agent; use `ferrum eval`",
            field="agent_command",
        )
    has_team = plan.a.HasField("team") or plan.b.HasField("team")
    if context.namespaces is not None and (has_team or plan.design != pb.DESIGN_COMPARE):
        raise PermissionDeniedError(
            "this experiment needs a namespace of its own; use a token that isn't limited to some"
        )


async def settings_of(
    ferrum: Ferrum, plan: pb.StartExperimentRequest, context: CallContext
) -> tuple[list[Setting], list[str]]:
    """With what the user should know of each. `context` is the caller's own."""
    # The agent server decides for anyone who isn't an operator, as it would for a run.
    client = agents(ferrum).agent if OPERATOR in context.scopes else ferrum.agent
    settings, notes = [], []
    for arm in (plan.a, plan.b) if plan.design == pb.DESIGN_COMPARE else (plan.a,):
        terms = terms_of(arm, dry_run=True)
        seen = await client.work_exercise(exercise=plan.exercises[0], terms=terms)
        settings.append(Setting(arm, seen.executor))
        notes += [f"{arm.name}: {note}" for note in seen.notes]
        if arm.lessons == pb.LESSONS_FITTING or arm.lesson_ids:
            await ferrum.learning.recall_lessons(task="any", ids=arm.lesson_ids)
            if not (await ferrum.learning.list_lessons(limit=1)).lessons:
                notes.append(f"{arm.name}: there are no lessons yet; see `ferrum dream`.")
    await ferrum.agent.check_exercises(exercises=plan.exercises)
    return settings, notes


async def costs(
    ferrum: Ferrum, settings: Sequence[Setting], sizes: Sequence[int], caps: agent.Caps
) -> list[str]:
    """From what such trials have taken in this repository."""
    notes = []
    for setting, size in zip(settings, sizes, strict=True):
        executor = setting.executor
        only = Selection(agent=executor.name, model=executor.model)
        past = (await ferrum.evals.query_performance(only=only, limit=1)).total
        money = "an unknown cost" if is_paid(executor) else "no charge"
        words = f"{money}; no earlier trial shows what one takes"
        if trials := past.trials + past.uncounted_trials:
            if is_paid(executor) and past.HasField("cost") and not past.unpriced_attempts:
                money = f"about ${Decimal(past.cost) * size / trials:,.2f}"
            minutes = past.seconds * size / trials / 60
            words = (
                f"{money}. Going by {trials:,} earlier trials, the agent needs about "
                f"{math.ceil(minutes):,} min; setting up and verifying each trial come on top"
            )
        notes.append(f"{setting.arm.name}: at most {size:,} trials to go, at {words}.")
        if executor.enforcement == agent.ENFORCEMENT_NONE and (caps.usd or caps.tokens):
            notes.append(
                f"{setting.arm.name}: it reports no usage, so only a cap on time holds it."
            )
    return notes


def is_paid(executor: agent.Executor) -> bool:
    return bool(executor.program or executor.login) and not executor.model.startswith("ollama")
