"""What a daemon uses while 200 workflows wait for a person. Exits 1 if the target is missed.

python -m tests.benchmarks.team
"""

import asyncio
import os
import sys
import tempfile
from dataclasses import replace

import psutil

from ferrum.api.team.v1.workflow_pb2 import MEMORY_ISOLATED, Member, NewStep, Setup
from ferrum.client import connect
from ferrum.client.context import OPERATOR, USE

WAITING, SECONDS, TARGET = 200, 30, 0.03


async def main(home):
    setup = Setup(everyone=Member(mailbox="nobody"), approve_plan=True, memory=MEMORY_ISOLATED)
    async with connect(environ=os.environ | {"FERRUM_HOME": home}) as ferrum:
        ferrum = ferrum.using(replace(ferrum.context, scopes=frozenset({USE, OPERATOR})))
        try:
            for number in range(WAITING):
                steps = [NewStep(key="a", title="Write it")]
                id = (await ferrum.team.submit(goal=f"Goal {number}", setup=setup, steps=steps)).id
                await ferrum.team.get_workflow(id=id, wait_seconds=60)
            assert len((await ferrum.team.list_approvals()).approvals) == WAITING
            daemon = psutil.Process((await ferrum.daemon.get_status()).pid)
            before = sum(daemon.cpu_times()[:2])
            await asyncio.sleep(SECONDS)
            share = (sum(daemon.cpu_times()[:2]) - before) / SECONDS
        finally:
            await ferrum.channel.stop()
    print(f"{share:.1%} of a core with {WAITING} waiting approvals; the target is {TARGET:.0%}")
    return share > TARGET


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(asyncio.run(main(folder)))
