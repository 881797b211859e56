"""A run's caps on money and tokens, and what it has used. The ledger holds both."""

from contextlib import suppress
from decimal import Decimal

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.api.metering.v1 import metering_pb2 as metering
from ferrum.api.metering.v1.metering_client import MeteringClient
from ferrum.client import FerrumError

BUILT_IN = "ferrum"
"""The label in the ledger of the built-in agent, however it works."""
_ENFORCEMENT = {
    pb.ENFORCEMENT_RESERVED: "Caps on money and tokens are reserved before each call.",
    pb.ENFORCEMENT_REPORTED: "The agent is stopped once the usage that it reports reaches a cap on "
    "money or tokens, so it can pass one.",
    pb.ENFORCEMENT_NONE: "The agent reports no usage, so only caps on time and attempts hold it.",
}


async def is_tightest(client: MeteringClient, task: str, executor: pb.Executor) -> bool:
    """Whether it is the task's own cap that holds a call back, and not one that binds others."""
    call = metering.Labels(task=task, agent=executor.name if executor.program else BUILT_IN)
    budgets = (await client.list_budgets(binding=call)).budgets
    wider = [(budget.unit, Decimal(budget.left)) for budget in budgets if not budget.labels.task]
    return all(left for _, left in wider) and any(
        all(Decimal(own.left) < left for unit, left in wider if unit == own.unit)
        for own in budgets
        if own.labels.task
    )


async def tally(client: MeteringClient, run: pb.Run) -> None:
    """Fill in what the run and each task have spent. A ledger that can't be read hides no run."""
    with suppress(FerrumError):
        report = await client.report_usage(by=["task"], only=metering.Labels(run=run.id))
        sums = {group.group["task"]: group for group in report.groups}
        run.spent.CopyFrom(_spending(report.total))
        for task in run.tasks:
            task.spent.CopyFrom(_spending(sums.get(task.id, metering.UsageSum())))


async def tokens_used(client: MeteringClient, run_id: str) -> int:
    await tally(client, run := pb.Run(id=run_id))
    return run.spent.tokens


def caps_in_words(request: pb.StartRunRequest, executor: pb.Executor) -> str:
    whole, each = _in_words(request.caps), _in_words(request.task_caps)
    attempts = "1 attempt" if request.attempts == 1 else f"{request.attempts} attempts"
    is_capped = any(caps.usd or caps.tokens for caps in (request.caps, request.task_caps))
    kept = _ENFORCEMENT[executor.enforcement]
    if executor.login and not is_capped and executor.enforcement != pb.ENFORCEMENT_NONE:
        kept = f"It has no cap of its own on spending; --budget sets one. {kept}"
    return (
        f"Caps: {', '.join(whole) or 'none'} for the run; {', '.join([*each, attempts])} "
        f"for a task. {kept}"
    )


def _in_words(caps: pb.Caps) -> list[str]:
    said = {
        f"${caps.usd}": caps.usd,
        f"{caps.tokens:,} tokens": caps.tokens,
        _span_in_words(caps.seconds): caps.seconds,
    }
    return [words for words, amount in said.items() if amount]


def _span_in_words(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{round(seconds / length, 1):,g} {unit}"
    return f"{seconds:.0f} s"


def _spending(used: metering.UsageSum) -> pb.Spending:
    cached = used.cache_read_tokens + used.cache_write_tokens
    return pb.Spending(
        cost=used.cost or "0",
        tokens=used.input_tokens + cached + used.output_tokens,
        unpriced_calls=used.unpriced_calls,
    )
