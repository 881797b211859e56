"""The embedded graph beside kglite and ladybug, in one run.

python -m tests.benchmarks.graph [NODES]

Installs the peers in a temporary folder, and needs quiet cores. Exits 1 if a target is missed.
"""

import csv
import importlib
import random
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from ferrum.graph import Graph, NewStep

PEERS = ["kglite==0.21.2", "ladybug==0.22.0", "pandas"]
ROUNDS, CALLS, CLAIMS = 40, 100, 5
COLUMNS = ("key", "title", "status")
RETURN = " RETURN m.KEY AS key, m.title AS title, m.status AS status"
POINT = "MATCH (m:Task {KEY: $key})" + RETURN
HOP = "MATCH (:Task {KEY: $key})-[:NEEDS]->(m)" + RETURN

# What is timed, what it is compared with, and the most that it may cost in units of that.
TARGETS = [
    ("file: node", "kglite: node", 1.5),
    ("file: node", "kglite: point query", 1.5),
    ("file: neighbours", "kglite: one-hop query", 1.5),
    ("file: one-hop query", "ladybug: one-hop query", 0.2),
    ("memory: node", "kglite: node", 1.5),
    ("memory: node", "kglite: point query", 1.5),
    ("memory: neighbours", "kglite: one-hop query", 1.5),
    ("memory: one-hop query", "ladybug: one-hop query", 0.2),
    ("large file: node", "file: node", 2),
    ("large file: neighbours", "file: neighbours", 2),
    ("large file: one-hop query", "file: one-hop query", 2),
    ("large file: claim", "file: claim", 2),
]


def task(key):
    return key, f"step {key}", ("open", "done", "failed")[key % 3]


def needs(key, size):
    """Three other tasks, from anywhere in the graph."""
    return [
        (key * factor + step) % size for factor, step in ((7919, 1), (104729, 2), (15485863, 3))
    ]


def edges(size):
    return ((key, other) for key in range(size) for other in needs(key, size))


class Case:
    """One call on one graph. Each answer is checked, outside the time that is taken."""

    def __init__(self, call, answer, expected, size, calls=CALLS):
        self.call, self.answer, self.expected = call, answer, expected
        self.size, self.calls, self.times = size, calls, []

    def run(self, chance):
        keys, results = chance.sample(range(self.size), self.calls), []
        for key in keys:
            started = time.perf_counter()
            result = self.call(key)
            self.times.append(time.perf_counter() - started)
            results.append(result)
        for key, result in zip(keys, results, strict=True):
            if (answer := self.answer(result)) != self.expected(key):
                raise SystemExit(f"for {key}, {answer} and not {self.expected(key)}")

    @property
    def microseconds(self):
        return median(self.times[self.calls :]) * 1e6  # the first round warms up


def point(call, answer, size):
    return Case(call, answer, task, size)


def hop(call, answer, size):
    def expected(key):
        return sorted(map(task, needs(key, size)))

    return Case(call, lambda rows: sorted(map(answer, rows)), expected, size)


def of_row(row):
    return tuple(row[column] for column in COLUMNS)


def of_node(node):
    return of_row(node.properties)


def ferrum(graph, size):
    started = time.perf_counter()
    nodes = ((key, "Task", dict(zip(COLUMNS, task(key), strict=True))) for key in range(size))
    first = graph.load(nodes, ((a, "NEEDS", b, {}) for a, b in edges(size)))[0]
    print(f"{size:,} nodes and {3 * size:,} edges loaded in {time.perf_counter() - started:.0f} s")
    text = HOP.replace("KEY", "key")
    return {
        "node": point(lambda key: graph.node(first + key), of_node, size),
        "neighbours": hop(lambda key: graph.neighbours(first + key, "NEEDS"), of_node, size),
        "one-hop query": hop(lambda key: graph.query(text, {"key": key}).rows, of_row, size),
    }


def claims(graph, size):
    """The plan grows with the graph: a step for every 20 nodes, half of them ready."""
    steps = [NewStep(f"s{n}", "Work", [f"s{n - 1}"] * (n % 2)) for n in range(size // 20)]
    plan, claimed = graph.plans.create("Everything", steps), set()

    def is_new(claim):
        return claim.key not in claimed and not claimed.add(claim.key)

    def claim(_):
        return graph.plans.claim(plan, agent="a", lease_seconds=3600)

    return {"claim": Case(claim, is_new, lambda _: True, size, CLAIMS)}


def kglite(size):
    frame = importlib.import_module("pandas").DataFrame
    graph = importlib.import_module("kglite").KnowledgeGraph()
    graph.add_nodes(frame(map(task, range(size)), columns=COLUMNS), "Task", "key", "title")
    graph.add_relationships(
        frame(edges(size), columns=["a", "b"]), "NEEDS", "Task", "a", "Task", "b"
    )

    def query(text):
        text = text.replace("KEY", "id")  # its name for a node's unique key
        return lambda key: graph.cypher(text, params={"key": key}).to_list()

    def of_found(node):
        return node["id"], node["title"], node["status"]

    return {
        "node": point(lambda key: graph.node("Task", key), of_found, size),
        "point query": point(query(POINT), lambda rows: of_row(*rows), size),
        # Its other way, `select().where().traverse()`, takes milliseconds.
        "one-hop query": hop(query(HOP), of_row, size),
    }


def ladybug(size, folder):
    module = importlib.import_module("ladybug")
    connection = module.Connection(module.Database(folder / "ladybug"), num_threads=1)
    connection.execute("CREATE NODE TABLE Task(key INT64 PRIMARY KEY, title STRING, status STRING)")
    connection.execute("CREATE REL TABLE NEEDS(FROM Task TO Task)")
    for table, rows in (("Task", map(task, range(size))), ("NEEDS", edges(size))):
        with (folder / "rows.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
        connection.execute(f"COPY {table} FROM '{folder / 'rows.csv'}' (header = false)")
    prepared = module.PreparedStatement(connection, HOP.replace("KEY", "key"))

    def query(key):
        return connection.execute(prepared, {"key": key}).get_all()

    return {"one-hop query": hop(query, tuple, size)}


def measure(size, folder, graphs):
    install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", sys.executable]
    subprocess.run([*install, "--target", folder / "peers", *PEERS], check=True)
    sys.path.append(str(folder / "peers"))
    file, large, memory = (
        graphs.enter_context(Graph(path)) for path in (folder / "a", folder / "b", None)
    )
    engines = {
        "kglite": kglite(size),
        "ladybug": ladybug(size, folder),
        "memory": ferrum(memory, size),
        "file": ferrum(file, size) | claims(file, size),
        "large file": ferrum(large, 10 * size) | claims(large, 10 * size),
    }
    cases = {f"{name}: {call}": one for name in engines for call, one in engines[name].items()}
    chance = random.Random(0)
    for _ in range(ROUNDS):
        for case in chance.sample(list(cases.values()), len(cases)):
            case.run(chance)
    return {name: case.microseconds for name, case in cases.items()}


def main():
    size = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
    with tempfile.TemporaryDirectory() as folder, ExitStack() as graphs:
        times = measure(size, Path(folder), graphs)
    missed = 0
    for ours, other, most in TARGETS:
        ratio = times[ours] / times[other]
        missed += ratio > most
        print(
            f"{ours:26}{times[ours]:8.1f} us   {other:24}{times[other]:8.1f} us   "
            f"{ratio:.2f} (target {most}{', missed' * (ratio > most)})"
        )
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
