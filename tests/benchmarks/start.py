"""How long `ferrum --help` takes, beside a Python that does nothing.

python -m tests.benchmarks.start

Exits 1 if the target is missed.
"""

import statistics
import subprocess
import sys
import time

from tests.support import FERRUM

TIMES, PLUS_MS, ROUNDS = 5, 100, 41


def milliseconds(*command):
    started = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return (time.perf_counter() - started) * 1000


def main():
    rounds = [
        (milliseconds(FERRUM, "--help"), milliseconds(sys.executable, "-c", "pass"))
        for _ in range(ROUNDS)
    ]
    ferrum, bare = map(statistics.median, zip(*rounds, strict=True))
    allowed = TIMES * bare + PLUS_MS
    print(f"ferrum --help: {ferrum:.0f} ms; python: {bare:.0f} ms; allowed: {allowed:.0f} ms")
    return ferrum > allowed


if __name__ == "__main__":
    sys.exit(main())
