"""An outside agent's account in the ledger."""

import secrets
from collections.abc import Sequence
from dataclasses import asdict
from decimal import Decimal

from ferrum.api.metering.v1 import metering_pb2 as pb
from ferrum.client import Ferrum, LimitExceededError
from ferrum.services.agent.executors.outside.agent import Usage
from ferrum.services.agent.executors.protocol import ExecutorError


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
    whose = ", ".join(f"{field.name} {label}" for field, label in budget.labels.ListFields())
    amount = "${}" if budget.unit == pb.UNIT_USD else "{} tokens"
    used, limit = amount.format(budget.spent), amount.format(budget.limit)
    return f"the budget of {whose or 'all calls'} is spent: {used} of {limit}"
