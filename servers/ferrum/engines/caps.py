"""The caps on money and tokens of a run or a task, as budgets in the ledger."""

from ferrum.api.agent.v1.agent_pb2 import Caps
from ferrum.api.metering.v1 import metering_pb2 as pb
from ferrum.api.metering.v1.metering_client import MeteringClient


async def set_caps(ledger: MeteringClient, caps: Caps, run: str, task: str = "") -> None:
    """A cap that isn't given stays as it is. Only an operator's client can raise one."""
    labels = pb.Labels(run=run, task=task)
    for unit, limit in ((pb.UNIT_USD, caps.usd), (pb.UNIT_TOKENS, caps.tokens)):
        if limit:
            await ledger.set_budget(labels=labels, unit=unit, limit=str(limit))
