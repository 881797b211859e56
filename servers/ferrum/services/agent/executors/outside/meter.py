"""An outside agent's account in the ledger."""

import secrets
import shlex
from collections.abc import Sequence
from dataclasses import asdict
from decimal import Decimal

from ferrum.api.metering.v1 import metering_pb2 as pb
from ferrum.client import Ferrum, LimitExceededError
from ferrum.services.agent.executors.outside.agent import Usage
from ferrum.services.agent.executors.protocol import ExecutorError

_PERIODS = {pb.PERIOD_DAY: "day", pb.PERIOD_MONTH: "month"}


class Meter:
    """For one start of an agent at one task."""

    def __init__(self, ferrum: Ferrum, task: str, agent: str) -> None:
        self._metering = ferrum.metering
        self._labels = pb.Labels(task=task, agent=agent)
        # An attempt that is made again has its old number, and new calls.
        self._start, self._calls = secrets.token_hex(8), 0
        self._unpriced = ""

    async def record(self, usage: Usage) -> None:
        self._calls += 1
        recorded = await self._metering.record_usage(
            **asdict(usage),
            request_id=f"{self._labels.agent}-{self._start}-{self._calls}",
            task=self._labels.task,
            agent=self._labels.agent,
            purpose="code",
        )
        if not recorded.HasField("cost"):
            self._unpriced = recorded.note

    async def is_capped(self) -> bool:
        return bool(await self._budgets())

    async def dollars_left(self) -> Decimal | None:
        """Under the tightest budget in money, if one applies.

        Raises:
            LimitExceededError: A budget is spent.
            ExecutorError: A budget in money applies, and the agent's model has no price.
        """
        amounts = []
        for budget in await self._budgets():
            left = Decimal(budget.limit) - Decimal(budget.spent)
            if left <= 0:
                raise LimitExceededError(_spent(budget), reason="budget")
            if budget.unit == pb.UNIT_USD:
                amounts.append(left)
        if amounts and self._unpriced:
            raise ExecutorError(f"the cap on money can't be kept: {self._unpriced}")
        return min(amounts, default=None)

    async def _budgets(self) -> Sequence[pb.Budget]:
        return (await self._metering.list_budgets(binding=self._labels)).budgets


def _spent(budget: pb.Budget) -> str:
    labels = {field.name: label for field, label in budget.labels.ListFields()}
    whose = ", ".join(f"{name} {label}" for name, label in labels.items())
    whose = whose.replace("token token:", "token ") or "everything"
    amount, new = ("${}", "USD") if budget.unit == pb.UNIT_USD else ("{} tokens", "Ntokens")
    used, limit, wait = amount.format(budget.spent), amount.format(budget.limit), ""
    if period := _PERIODS.get(budget.period):
        limit, new = f"{limit}/{period}", f"{new}/{period}"
        wait = f"wait for the next {period} (UTC), or "
    spent = f"the budget of {limit} for {whose} is spent: {used}"
    if budget.labels.task:  # Its run doesn't wait for it to be raised.
        return spent
    # Without its period and labels, the command would set another budget beside this one.
    command = shlex.join([new, *(f"--{name}={label}" for name, label in labels.items())])
    return f"{spent}; {wait}have an operator raise it with `ferrum budget set {command}`"
