"""memory_search in one large namespace, beside the embedding of its query.

python -m tests.benchmarks.memories [COUNT]

Needs quiet cores. Exits 1 if a target is missed at 100,000 memories or fewer.
"""

import asyncio
import os
import random
import sys
import tempfile
import time
from contextlib import aclosing
from itertools import accumulate
from pathlib import Path
from statistics import median
from unittest import mock

import psutil

from ferrum.client import CallContext, Ferrum
from ferrum.core.settings import Settings
from ferrum.engines.retrieval.encoder import Encoder
from ferrum.engines.retrieval.model import Model
from ferrum.host.host import Host
from tests.benchmarks.coding import Server
from tests.support import FERRUM

TARGET_RATIO, TARGET_MEGABYTES, TARGET_COUNT = 4, 700, 100_000
BATCH, SESSION, QUERIES = 200, 20, 200


class Prose:
    """Sentences of the model's own words, as often each as Zipf's law has it."""

    def __init__(self, encoder):
        vocabulary = sorted(encoder._tokenizer.get_vocab().items(), key=lambda item: item[1])
        self._words = [
            word for word, _ in vocabulary if word.isascii() and word.isalpha() and len(word) > 1
        ]
        self._weights = list(accumulate(1 / rank for rank in range(1, len(self._words) + 1)))
        self._chance = random.Random(0)

    def __call__(self, length):
        return " ".join(self._chance.choices(self._words, cum_weights=self._weights, k=length))


async def fill(environ, count, prose, dimensions):
    """Through the service, with random vectors in place of hours of embedding."""
    chance = random.Random(1)

    def random_vector(encoder, text):
        return chance.randbytes(dimensions)

    with mock.patch.object(Encoder, "_encode", random_vector):
        async with aclosing(Host(Settings.load(environ), environ)) as host:
            memory = Ferrum(host, CallContext()).memory
            for start in range(0, count, BATCH):
                numbers = range(start, start + BATCH)
                batch = [{"text": prose(25), "session_id": str(n // SESSION)} for n in numbers]
                await memory.store_memories(namespace="large", memories=batch)


def timed(process, work, *arguments):
    """Milliseconds of wall time and of the process's CPU."""
    started, cpu = time.perf_counter(), sum(process.cpu_times()[:2])
    work(*arguments)
    return (time.perf_counter() - started) * 1000, (sum(process.cpu_times()[:2]) - cpu) * 1000


def main(count=TARGET_COUNT):
    encoder = Model(Settings.embedding_model, Path(os.devnull)).encoder()
    prose = Prose(encoder)
    with tempfile.TemporaryDirectory() as home:
        environ = os.environ | {"FERRUM_HOME": home}
        asyncio.run(fill(environ, count, prose, encoder.dimensions))
        with Server([FERRUM, "mcp", "memory"], environ) as server:
            theirs, ours = psutil.Process(server.pid), psutil.Process()

            def search(query):
                found = server.call("memory_search", namespace="large", query=query)
                assert (found["mode"], "note" in found) == ("hybrid", False), found

            def store_and_search(query):
                server.call("memory_store", namespace="large", text=query, session_id="0")
                search(query)

            def forget(session):
                server.call("memory_forget", namespace="large", session_id=session)

            first, _ = timed(theirs, search, prose(10))
            rows = [
                (*timed(theirs, search, query), *timed(ours, encoder.encode, [query]))
                for query in [prose(10) for _ in range(QUERIES)]
            ]
            written = median(timed(theirs, store_and_search, prose(10))[0] for _ in range(20))
            forgetting, _ = timed(theirs, forget, "0")
            status = Path(f"/proc/{server.pid}/status").read_text()
    wall, cpu, embedding_wall, embedding_cpu = zip(*rows, strict=True)
    ratios = median(wall) / median(embedding_wall), sum(cpu) / sum(embedding_cpu)
    peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    print(f"{count:,} memories; first search {first:,.0f} ms; store, then search {written:.0f} ms")
    print(f"forgetting a session {forgetting:,.0f} ms")
    print(f"search {median(wall):.1f} ms, embedding {median(embedding_wall):.1f} ms")
    print(f"ratio {ratios[0]:.2f} in wall time and {ratios[1]:.2f} in CPU; peak {peak:.0f} MB")
    return int(count <= TARGET_COUNT and (max(ratios) > TARGET_RATIO or peak > TARGET_MEGABYTES))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
