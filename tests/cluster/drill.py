"""Two servers and two workers under load, while processes are killed and PostgreSQL crashes.

python -m tests.cluster.drill postgres|sqlite [--kills 200] [--seed 1] [--folder DIR]

The seed fixes the faults and the pauses between them. DIR keeps the data folders and the logs.
"""

import argparse
import asyncio
import os
import random
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from tests.anthropic_mock import AnthropicMock
from tests.cluster.loads import LOADS, Workflows
from tests.cluster.nodes import cluster_in
from tests.postgres import postgres_server
from tests.services.relay.site import Site
from tests.support import eventually, make_repository

_KILLS_BETWEEN_CRASHES = 10
_SECONDS_TO_END = 240


class Drill:
    def __init__(self, seed, postgres=None, longest_pause=6, workers=2):
        self._longest_pause, self._worker_count = longest_pause, workers
        self._postgres, self._dice = postgres, random.Random(seed)
        self.chance, self.over, self.faults = random.Random(seed), asyncio.Event(), Counter()

    async def run(self, folder, environ, kills):
        """Raises AssertionError if anything was lost or doubled. Returns how much each load did."""
        with Site() as self.site, AnthropicMock(Workflows.model) as host:
            environ = environ | {"ANTHROPIC_API_KEY": "k", "ANTHROPIC_BASE_URL": host.url}
            environ |= {"FERRUM_DATABASE_URL": self._postgres()} if self._postgres else {}
            async with cluster_in(folder, environ) as cluster:
                roots = [make_repository(folder / name, {"owner": name}) for name in ("one", "two")]
                self.servers = [cluster.serve(f"server-{root.name}", root) for root in roots]
                self.workers = [cluster.work(f"worker-{n}") for n in range(self._worker_count)]
                daemons = ["server", "server"] if self._postgres else []
                await cluster.until_on_duty(*("worker" for _ in self.workers), *daemons)
                loads = [load(self) for load in LOADS]
                async with asyncio.timeout(None) as patience:
                    async with asyncio.TaskGroup() as group:
                        for load in loads:
                            group.create_task(load.run())
                        await self._strike(kills)
                        self.over.set()
                        patience.reschedule(asyncio.get_running_loop().time() + _SECONDS_TO_END)
                    for load in loads:
                        assert load.acknowledged
                        await load.check()
                for process in cluster.processes:
                    for log in (process.log, *process.settings.home.glob("daemon/log")):
                        assert "unexpected failure" not in log.read_text(), log
                return {type(load).__name__.lower(): len(load.acknowledged) for load in loads}

    async def _strike(self, kills):
        dice, deck = self._dice, []
        for killed in range(1, kills + 1):
            await asyncio.sleep(dice.uniform(1, self._longest_pause))
            # Dealt from a deck, so that a short drill has every kind too.
            deck = deck or dice.sample(["server", "daemon", "worker"], 3)
            kind = deck.pop()
            victim = dice.choice(self.workers if kind == "worker" else self.servers)
            if kind == "daemon":
                await eventually(victim.kill_daemon, 120)  # it may still be starting
            else:
                victim.kill()
                victim.start()
            self.faults[kind] += 1
            if self._postgres and killed % _KILLS_BETWEEN_CRASHES == 2:
                await asyncio.sleep(dice.uniform(0, self._longest_pause / 2))
                await asyncio.to_thread(self._postgres.crash)
                await asyncio.sleep(dice.uniform(0, self._longest_pause / 2))
                await asyncio.to_thread(self._postgres.start)
                self.faults["crash"] += 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", choices=["postgres", "sqlite"])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--folder", type=lambda path: Path(path).resolve())
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = arguments.folder or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "user").mkdir(parents=True)
        environ = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
        environ |= {"HOME": str(folder / "user"), "FERRUM_HOME": str(folder / "data")}
        environ |= {"FERRUM_EMBEDDING_MODEL": "none"}
        on_postgres = arguments.database == "postgres"
        postgres = stack.enter_context(postgres_server(fsync=True)) if on_postgres else None
        drill, started = Drill(arguments.seed, postgres), time.monotonic()
        done = asyncio.run(drill.run(folder, environ, arguments.kills))
    print(f"Nothing was lost or doubled in {time.monotonic() - started:.0f} s.")
    print(f"Faults: {dict(drill.faults)}\nWork: {done}")


if __name__ == "__main__":
    main()
