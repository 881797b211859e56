"""Snapshots beside `git status` on the same trees, and what a reused copy costs.

python -m tests.benchmarks.snapshots [--cpu] [--quick]

Needs git, quiet cores and 4 GB of disk. Exits 1 if a target is missed.
"""

import argparse
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from ferrum.services.runner.layers import copy_of
from ferrum.services.runner.scratch import scratch_folder
from ferrum.services.runner.snapshots import Snapshots
from ferrum.services.runner.stamps import SETTLING_SECONDS
from tests.services.runner.trees import plain_view
from tests.support import PROJECT, git

FILES_PER_FOLDER, FOLDERS_PER_PACKAGE = 20, 25
IN_A_NEW_PROCESS = """
import sys, time
from pathlib import Path
from ferrum.services.runner.snapshots import Snapshots
from tests.services.runner.trees import plain_view
store, tree, clock = Snapshots(Path(sys.argv[1])), Path(sys.argv[2]), getattr(time, sys.argv[3])
started = clock()
store.take(tree, plain_view(tree).leaves_out)
print((clock() - started) * 1000)
"""


def cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


class Bench:
    """A committed tree of small files with this project's .gitignore, and a store for it."""

    def __init__(self, folder, files, clock):
        self.files, self.clock = files, clock
        self.tree, self.data = folder / f"tree-{files}", folder / f"store-{files}"
        sizes = random.Random(files)
        for number in range(files):
            package, inner = divmod(number // FILES_PER_FOLDER, FOLDERS_PER_PACKAGE)
            self.file = self.tree / f"package_{package}/part_{inner}/module_{number}.py"
            self.file.parent.mkdir(parents=True, exist_ok=True)
            self.file.write_text(f"value = {number:7}\n" * sizes.randrange(1, 256))
        (self.tree / ".gitignore").write_bytes((PROJECT / ".gitignore").read_bytes())
        (self.tree / "package_0/__pycache__").mkdir()
        (self.tree / ".hypothesis").mkdir()
        (self.tree / "uv.lock").touch()
        time.sleep(SETTLING_SECONDS)
        for command in ("init", "add --all", "-c gc.auto=0 commit --message files", "status"):
            git(self.tree, *command.split())
        self.view, self.store = plain_view(self.tree), Snapshots(self.data)

    def milliseconds(self, action, *arguments):
        started = self.clock()
        action(*arguments)
        return (self.clock() - started) * 1000

    def take(self):
        return self.milliseconds(self.store.take, self.tree, self.view.leaves_out)

    def take_after_edit(self):
        self.file.write_text(f"value = {time.time_ns()}\n")
        return self.take()

    def take_in_new_process(self):
        clock = "process_time" if self.clock is cpu_seconds else "perf_counter"
        command = [sys.executable, "-c", IN_A_NEW_PROCESS, self.data, self.tree, clock]
        return float(subprocess.check_output(command, cwd=PROJECT))

    def status(self):
        return self.milliseconds(git, self.tree, "status", "--porcelain")

    def copy(self):
        def job():
            with scratch_folder() as scratch, copy_of(self.view, scratch) as copy:
                (copy.folder / "result").touch()
                assert list(copy.collect()[0]) == ["result"]

        return self.milliseconds(job)


def medians(rounds, *measures):
    """Taken in turns, so that a busy spell falls on all alike."""
    figures = [[measure() for measure in measures] for _ in range(rounds)]
    return [median(column) for column in zip(*figures, strict=True)]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--cpu", action="store_true", help="compare CPU time, for busy cores")
    parser.add_argument("--quick", action="store_true", help="leave out the 200,000 files")
    arguments = parser.parse_args()
    clock = cpu_seconds if arguments.cpu else time.perf_counter
    with tempfile.TemporaryDirectory() as temporary:
        tempfile.tempdir = os.path.realpath(temporary)
        counts = [10, 5_000, 50_000, *[200_000] * (not arguments.quick)]
        benches = [Bench(Path(tempfile.tempdir), files, clock) for files in counts]
        print(f"{'milliseconds; files:':32}" + "".join(f"{files:>11,}" for files in counts))

        def row(name, figures):
            print(f"{name:32}" + "".join(f"{figure:11.2f}" for figure in figures), flush=True)

        row("cold snapshot", [bench.take() for bench in benches])
        turns = medians(21, *(one for bench in benches for one in (bench.take, bench.status)))
        warm, status = turns[::2], turns[1::2]
        row("warm snapshot", warm)
        row("git status", status)
        row("warm, in a new process", medians(3, *(one.take_in_new_process for one in benches)))
        row("after one edit", medians(5, *(bench.take_after_edit for bench in benches)))
        row("first copy, with its changes", [bench.copy() for bench in benches])
        row("reused copy, with its changes", medians(5, *(bench.copy for bench in benches)))
        for bench in benches:
            bench.store.close()
    targets = {
        "a warm snapshot of 5,000 files over git status": (warm[1] / status[1], 3),
        "50,000 files over 5,000": (warm[2] / warm[1], 12),
    }
    for name, (ratio, most) in targets.items():
        print(f"{name}: {ratio:.2f}x, at most {most}x{'' if ratio <= most else '  MISSED'}")
    sys.exit(0 if all(ratio <= most for ratio, most in targets.values()) else 1)


if __name__ == "__main__":
    main()
