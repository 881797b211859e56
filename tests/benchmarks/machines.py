"""A command in a machine beside a one-off job, and the memory of idle machines.

python -m tests.benchmarks.machines    exits 1 if a target is missed
"""

import asyncio
import os
import sys
import tempfile
import time
from statistics import median

import psutil

from ferrum.api.machines.v1.machines_pb2 import STATE_ACTIVE
from ferrum.client import connect

ROUNDS, IDLE, IDLE_SECONDS = 60, 50, 10


async def milliseconds(call):
    began = time.perf_counter()
    assert (await call).HasField("exit_code")
    return (time.perf_counter() - began) * 1000


async def measure(ferrum):
    machines, inside, one_off = ferrum.machines, [], []
    first = await machines.create_machine(name="first")
    for _ in range(ROUNDS):
        inside.append(await milliseconds(machines.run_command(id=first.id, argv=["true"])))
        one_off.append(await milliseconds(ferrum.runner.run_command(argv=["true"])))
    ratio = median(inside) / median(one_off)
    print(f"a command {median(inside):.1f} ms, a job {median(one_off):.1f} ms: {ratio:.2f} times")

    for number in range(IDLE - 1):
        await machines.create_machine(name=f"idle-{number}")
    daemon = psutil.Process((await ferrum.daemon.get_status()).pid)
    await asyncio.sleep(2)
    before = sum(daemon.cpu_times()[:2])
    await asyncio.sleep(IDLE_SECONDS)
    share = (sum(daemon.cpu_times()[:2]) - before) / IDLE_SECONDS
    assert len((await machines.list_machines(state=STATE_ACTIVE)).machines) == IDLE
    sizes = [one.memory_full_info() for one in (daemon, *daemon.children(recursive=True))]
    shared, summed = sum(one.pss for one in sizes), sum(one.rss for one in sizes)
    print(f"{IDLE} idle machines and the daemon: {shared / 1e6:.0f} MB (PSS)", end="; ")
    print(f"{summed / 1e6:.0f} MB if shared pages count each time; {share:.1%} of a core")
    return ratio > 1 or shared > 1e9


async def main(home, workspace):
    async with connect(roots=[workspace], environ=os.environ | {"FERRUM_HOME": home}) as ferrum:
        try:
            return await measure(ferrum)
        finally:
            await ferrum.channel.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as workspace:
        sys.exit(asyncio.run(main(home, workspace)))
