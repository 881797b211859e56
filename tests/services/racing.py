"""Processes that call one server at the same moment, each through a servicer of its own."""

import asyncio
import json
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import aclosing
from pathlib import Path

from ferrum.client import CallContext, Ferrum
from ferrum.core.settings import Settings
from ferrum.host.dispatch import Dispatcher

_barrier = None


def race(module, environ, shares):
    """Has a module's racers take a share each, and returns what each of them returns."""
    printed = subprocess.check_output(
        [sys.executable, "-m", module],
        input=json.dumps(shares).encode(),
        env=environ,
        cwd=Path(__file__).parents[2],
        timeout=240,
    )
    return json.loads(printed)


def main(servicer, warm_up, racer):
    """For that module. The racers are forked, so that the server is imported only once."""
    global _barrier
    shares, fork = json.load(sys.stdin), multiprocessing.get_context("fork")
    _barrier = fork.Barrier(len(shares))
    with ProcessPoolExecutor(len(shares), fork) as pool:
        racing = [pool.submit(_run, servicer, warm_up, racer, share) for share in shares]
        print(json.dumps([one.result() for one in racing]))


def _run(servicer, warm_up, racer, share):
    async def run():
        dispatcher = Dispatcher(lambda _: servicer(Settings.load(os.environ), dispatcher))
        async with aclosing(dispatcher):
            ferrum = Ferrum(dispatcher, CallContext())
            await warm_up(ferrum)
            _barrier.wait(120)
            return await racer(ferrum, share)

    return asyncio.run(run())
