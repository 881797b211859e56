"""The coding server beside npm's filesystem server and ripgrep, in one run.

python -m tests.benchmarks.coding

Needs npm and rg, and quiet cores. Exits 1 if a target is missed.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

from tests.support import FERRUM, git

PEER = "@modelcontextprotocol/server-filesystem@2026.8.31"
ROUNDS, CALLS_PER_ROUND, WARM_UP, STARTS, SEARCHES = 10, 300, 500, 9, 9
FOLDERS, FILES_PER_FOLDER = 500, 100
TEXT = ("def f(x):  # a line of source\n" * 140)[:4096]
PATTERNS = {
    "a rare word": "needle_7",
    "an expression": r"def \w+_99\d\d\(",
    "nothing": "absent",
    "a pattern without plain text": r"\b[A-Z]{30}\d\b",
}


class Server(subprocess.Popen):
    """An MCP server under a client that costs next to nothing."""

    def __init__(self, command, environ):
        started = time.perf_counter()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        super().__init__(command, env=environ, **pipes)
        hello = {"capabilities": {}, "clientInfo": {"name": "benchmark", "version": "1"}}
        self.ask("initialize", hello | {"protocolVersion": "2025-06-18"})
        self.send({"method": "notifications/initialized"})
        assert self.ask("tools/list", {})["tools"]
        self.start_seconds = time.perf_counter() - started

    def send(self, message):
        self.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.stdin.flush()

    def ask(self, method, params):
        self.send({"id": 1, "method": method, "params": params})
        return json.loads(self.stdout.readline())["result"]

    def call(self, tool, **arguments):
        result = self.ask("tools/call", {"name": tool, "arguments": arguments})
        assert not result.get("isError"), result
        return result["structuredContent"]

    def cpu_seconds(self):
        return sum(psutil.Process(self.pid).cpu_times()[:4])

    def resident_megabytes(self):
        return psutil.Process(self.pid).memory_info().rss / 1e6


def install_peer(folder):
    """Its command, less the root."""
    subprocess.run(["npm", "install", "--silent", "--prefix", folder, PEER], check=True)
    return ["node", folder / "node_modules/.bin/mcp-server-filesystem"]


def measure_starts(commands, environ):
    seconds = [[], []]
    for _ in range(STARTS):
        for times, command in zip(seconds, commands, strict=True):
            with Server(command, environ) as server:
                times.append(server.start_seconds)
    return [median(times) * 1000 for times in seconds]


def measure_reads(commands, environ, file):
    file.write_text(TEXT)
    with Server(commands[0], environ) as ours, Server(commands[1], environ) as peer:
        tools = {ours: "read_file", peer: "read_text_file"}

        def read(calls):
            for server, tool in tools.items():
                for _ in range(calls):
                    assert server.call(tool, path=str(file))["content"] == TEXT

        read(WARM_UP)
        before = {server: server.cpu_seconds() for server in tools}
        for _ in range(ROUNDS):
            read(CALLS_PER_ROUND)
        calls = ROUNDS * CALLS_PER_ROUND
        cpu = [(server.cpu_seconds() - before[server]) / calls * 1000 for server in tools]
        return cpu, [server.resident_megabytes() for server in tools]


def make_tree(tree):
    chance = random.Random(0)
    for folder in range(FOLDERS):
        (package := tree / f"group_{folder % 20}" / f"package_{folder}").mkdir(parents=True)
        for file in range(FILES_PER_FOLDER):
            lines = [
                f"def work_{chance.randrange(10**7):07}(x):\n    return x\n" for _ in range(50)
            ]
            if chance.random() < 0.001:
                lines.append("def find_9911(): return needle_7\n")
            (package / f"module_{file}.py").write_text("".join(lines))
    (tree / ".gitignore").write_text("*.pyc\nbuild/\n")
    git(tree, "init")


def measure_search(server, tree, pattern):
    ours, peer = [], []
    for _ in range(SEARCHES):
        started = time.perf_counter()
        found = server.call("grep", pattern=pattern)
        middle = time.perf_counter()
        lines = subprocess.run(["rg", "-n", pattern, "."], cwd=tree, capture_output=True).stdout
        ours.append(middle - started)
        peer.append(time.perf_counter() - middle)
        assert len(found["matches"]) == lines.count(b"\n")
    return median(ours) * 1000, median(peer) * 1000


def row(measure, ours, peer, *, ratio=None, most=None):
    met = ours <= (most or ratio * peer)
    target = f"{most}" if most else f"{ratio}x"
    figures = f"{ours:9.2f} {peer:9.2f} {ours / peer:6.2f}x"
    print(f"{measure:46} {figures}  at most {target}{'' if met else '  MISSED'}", flush=True)
    return met


def main():
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary).resolve()
        (small := scratch / "small").mkdir()
        make_tree(tree := scratch / "tree")
        environ = os.environ | {"FERRUM_HOME": str(scratch / "data")}
        peer = [*install_peer(scratch), small]
        commands = [FERRUM, "mcp", "--root", small], peer

        print(f"{'':46} {'Ferrum':>9} {'peer':>9}   ratio")
        cpu, memory = measure_reads(commands, environ, small / "file.py")
        met = [
            row("CPU for a 4 KB read, ms", *cpu, ratio=1.2),
            row("resident memory, MB", *memory, most=120),
            row("start to first tools/list, ms", *measure_starts(commands, environ), ratio=3.5),
        ]
        with Server([FERRUM, "mcp", "--root", tree], environ) as server:
            for kind, pattern in PATTERNS.items():
                met.append(
                    row(f"grep for {kind}, ms", *measure_search(server, tree, pattern), ratio=2)
                )
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
