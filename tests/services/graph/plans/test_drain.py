"""Many processes on one file, of which some are killed."""

import multiprocessing
import os
import random
import tempfile
from contextlib import ExitStack
from multiprocessing.connection import wait
from pathlib import Path

import pytest

from ferrum.client import PreconditionError
from ferrum.graph import Graph, NewStep
from tests.services.graph.plans.support import drain

STEPS = 5000


@pytest.fixture
def file():
    # In memory where possible: 10,000 waits for a disk would show nothing more about killing.
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as dir:
        yield Path(dir, "tasks.graph")


@pytest.mark.long
def test_eight_processes_drain_5000_dependent_steps_while_four_are_killed(file):
    """Two die holding a claim. Two more die at work, each just after a commit or in its next."""
    pick = random.Random(6).randrange
    after = {n: {pick(max(0, n - 200), n) for _ in range(2 * (n >= 20))} for n in range(STEPS)}
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload(["ferrum.graph", "pytest"])
    with Graph(file) as graph, ExitStack() as stack:
        id = graph.plans.create("Go", [NewStep(str(n), "Do", [*map(str, after[n])]) for n in after])
        workers = {}
        for number in range(8):
            ours, theirs = forks.Pipe()
            worker = forks.Process(target=drain, args=(file, id, str(number), theirs, number < 2))
            with theirs:
                worker.start()
            stack.callback(worker.kill)
            workers[stack.enter_context(ours)] = worker

        abandoned = []
        for pipe in list(workers)[:2]:
            pipe.send("go")
            abandoned.append(pipe.recv())
            workers.pop(pipe).kill()
        for pipe in workers:
            pipe.send("go")
        acknowledged, exits, killed = [], [], set()
        while workers:
            for pipe in wait(workers):
                try:
                    acknowledged.append(pipe.recv())
                except EOFError:
                    workers[pipe].join()
                    exits.append(workers.pop(pipe).exitcode)
                else:
                    if len(killed) < min(2, len(acknowledged) // 1000):
                        killed.add(pipe)
                        workers[pipe].kill()
        assert sorted(exits) == [-9, -9, 0, 0, 0, 0]

        # Ids rise with commits, so they give the order of the finishes.
        finished = {}
        for step in graph.find("Step"):
            (outcome,) = graph.neighbours(step, "RESULTED_IN")
            finished[int(step.properties["key"])] = outcome.id
        assert all(finished[other] < finished[n] for n in after for other in after[n])
        assert len(set(acknowledged)) == len(acknowledged) >= STEPS - 2
        assert graph.plans.get(id, limit=1).counts == {"done": STEPS}
        for token in abandoned:
            with pytest.raises(PreconditionError, match="claimed again"):
                graph.plans.finish(token, True)
