"""A whole job beside sandbox-runtime's CLI, and a warm job on a very large tree.

python -m tests.benchmarks.jobs

Needs npm, bubblewrap, socat, ripgrep and quiet cores. Exits 1 if the target is missed.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.benchmarks.coding import Server
from tests.support import FERRUM, git, make_repository

PEER = "@anthropic-ai/sandbox-runtime@0.0.78"
ROUNDS, TARGET = 25, 10
FOLDERS, FILES_PER_FOLDER, LARGE_ROUNDS = 2000, 100, 5
ARGV = ["echo", "hello"]


def milliseconds(work):
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) * 1000


def job_on(server):
    def run():
        job = server.call("run_command", argv=ARGV)
        while job["status"] == "running":
            job = server.call("get_job", job_id=job["job_id"])
        assert job["stdout"] == "hello\n", job
        return job["job_id"]

    return run


def compare_small(scratch, environ):
    root = make_repository(scratch / "small", {f"module_{n}.py": "x = 1\n" for n in range(20)})
    subprocess.run(["npm", "install", "--silent", "--prefix", scratch, PEER], check=True)

    def command(*words):
        def run():
            done = subprocess.run([*words, *ARGV], cwd=root, env=environ, capture_output=True)
            assert done.stdout == b"hello\n", done

        return run

    with (
        Server([FERRUM, "mcp", "--root", root], environ) as auto,
        Server([FERRUM, "mcp", "--root", root], environ | {"FERRUM_SANDBOX": "landlock"}) as other,
    ):
        ways = {
            "srt": command(scratch / "node_modules/.bin/srt"),
            "run_command, bubblewrap": job_on(auto),
            "run_command, Landlock": job_on(other),
            "ferrum job run": command(FERRUM, "job", "run"),
        }
        rounds = [[milliseconds(way) for way in ways.values()] for _ in range(ROUNDS + 1)]
        assert auto.call("replay_job", job_id=job_on(auto)())["matches"]
    times = dict(zip(ways, map(median, zip(*rounds[1:], strict=True)), strict=True))
    for name, taken in times.items():
        print(f"{name:28} {taken:7.1f} ms {times['srt'] / taken:5.1f}x", flush=True)
    return times["srt"] / times["run_command, bubblewrap"]


def report_large(scratch, environ):
    root = scratch / "large"
    for folder in range(FOLDERS):
        (package := root / f"group_{folder % 40}" / f"package_{folder}").mkdir(parents=True)
        for file in range(FILES_PER_FOLDER):
            (package / f"module_{file}.py").write_text(f"x = {folder}, {file}\n")
    git(root, "init")
    for sandbox, layer in (("bubblewrap", "an overlay"), ("landlock", "a reused copy")):
        with Server(
            [FERRUM, "mcp", "runner", "--root", root], environ | {"FERRUM_SANDBOX": sandbox}
        ) as server:
            first, _, *warm = [milliseconds(job_on(server)) for _ in range(LARGE_ROUNDS + 2)]
            uri = f"ferrum://job-records/{job_on(server)()}"
            assert '"not_replayable":""' in server.ask("resources/read", {"uri": uri})["contents"][
                0
            ]["text"].replace(" ", "")
        print(f"200,000 files on {layer}: first {first:,.0f} ms, warm {median(warm):,.0f} ms")


def main():
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder).resolve()
        (scratch / "tmp").mkdir()
        environ = os.environ | {
            "FERRUM_HOME": str(scratch / "data"),
            "TMPDIR": str(scratch / "tmp"),
        }
        speed_up = compare_small(scratch, environ)
        if "--small" not in sys.argv:
            report_large(scratch, environ)
    return int(speed_up < TARGET)


if __name__ == "__main__":
    sys.exit(main())
