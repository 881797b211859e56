"""The caps on money and tokens of a run or a task, as budgets in the ledger."""

from dataclasses import replace

from ferrum.api.agent.v1.agent_pb2 import Caps
from ferrum.api.metering.v1 import metering_pb2 as pb
from ferrum.api.metering.v1.metering_client import MeteringClient
from ferrum.client import Ferrum


def charged_as(ferrum: Ferrum, id: str) -> tuple[Ferrum, pb.Labels]:
    """The client and the labels of work that may have a budget of its own, such as a review.

    Within a run it is a task, so that the run's budgets bind it too. Otherwise it is a run.
    """
    run = ferrum.context.run_id
    labels = pb.Labels(run=run, task=id) if run else pb.Labels(run=id)
    return ferrum.using(replace(ferrum.context, run_id=labels.run)), labels


async def set_caps(ledger: MeteringClient, caps: Caps, run: str, task: str = "") -> None:
    """A cap that isn't given stays as it is. Only an operator's client can raise one."""
    labels = pb.Labels(run=run, task=task)
    for unit, limit in ((pb.UNIT_USD, caps.usd), (pb.UNIT_TOKENS, caps.tokens)):
        if limit:
            await ledger.set_budget(labels=labels, unit=unit, limit=str(limit))
