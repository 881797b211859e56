"""Recall at 10 through the tools of memory and knowledge, with the default settings.

python -m tests.benchmarks.recall LOCOMO.jsonl COSQA_FOLDER

Exits 1 if a target is missed.
"""

import json
import os
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import mean

import numpy as np

from ferrum.engines.retrieval import vectors
from tests.benchmarks.coding import Server
from tests.support import FERRUM

TARGETS = {"LoCoMo": 0.76, "CoSQA": 0.88, "CoSQA as files": 0.88}
BATCH = 100


def lines(file):
    return [json.loads(line) for line in Path(file).read_text().splitlines()]


def recalls(server, namespace, memories, questions):
    """`memories` are by the data set's ids, and each question has the ids that answer it."""
    stored, entries = [], list(memories.values())
    for start in range(0, len(entries), BATCH):
        batch = entries[start : start + BATCH]
        stored += server.call("memory_store_batch", namespace=namespace, memories=batch)["ids"]
    ids = dict(zip(memories, stored, strict=True))
    for query, evidence in questions:
        found = server.call("memory_search", namespace=namespace, query=query, limit=10)
        assert found["mode"] == "hybrid", found
        returned = {result["id"] for result in found["results"]}
        yield mean(ids[id] in returned for id in evidence)


def locomo(server, file):
    for talk in lines(file):
        turns = {
            turn["id"]: {
                "text": turn["text"],
                "session_id": str(turn["session"]),
                "occurred_at": turn["occurred_at"],
            }
            for turn in talk["turns"]
        }
        questions = [(question["question"], question["evidence"]) for question in talk["questions"]]
        scores = list(recalls(server, talk["id"], turns, questions))
        print(f"  {talk['id']}: {mean(scores):.3f}", flush=True)
        yield from scores


def cosqa(server, folder):
    corpus = {
        one["id"]: {"text": one["code"]} for one in lines(f"{folder}/corpus.jsonl") if one["sample"]
    }
    questions = [(one["query"], [one["answer"]]) for one in lines(f"{folder}/dev.jsonl")]
    return recalls(server, "code", corpus, questions)


def cosqa_as_files(server, folder, library):
    """Each function is a file of a library, whose name says nothing."""
    for one in lines(f"{folder}/corpus.jsonl"):
        if one["sample"]:
            (library / f"{one['id']}.py").write_text(one["code"])
    added = server.call("knowledge_add", path=str(library))
    while added["status"] == "running":
        added = server.call("knowledge_wait", id=added["id"])
    for one in lines(f"{folder}/dev.jsonl"):
        results = server.call("knowledge_search", query=one["query"], limit=10)["results"]
        yield str(one["answer"]) in {Path(result["path"]).stem for result in results}


def shortlist_recall(home, share=0.03):
    """How many of the 10 nearest the signs find, when they pick as large a share as of 100,000."""
    with closing(sqlite3.connect(f"{home}/db/memory.sqlite3")) as database:
        stored = [vector for (vector,) in database.execute("SELECT vector FROM passage_vectors")]
    queries = [np.frombuffer(vector, np.int8) for vector in stored[::10]]
    del stored[::10]
    index = vectors.VectorIndex(len(stored[0]))
    index.add(range(len(stored)), b"".join(stored))
    exact = [index.search(query, 10, None).keys() for query in queries]
    vectors.MAX_EXACT, vectors._SHORTLIST = 0, int(len(stored) * share)
    return mean(
        len(e & index.search(q, 10, None).keys()) / 10 for q, e in zip(queries, exact, strict=True)
    )


def main(conversations, code):
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as library:
        with Server(
            [FERRUM, "mcp", "memory", "knowledge", "--root", library],
            os.environ | {"FERRUM_HOME": home},
        ) as server:
            scores = {
                "LoCoMo": mean(locomo(server, conversations)),
                "CoSQA": mean(cosqa(server, code)),
                "CoSQA as files": mean(cosqa_as_files(server, code, Path(library))),
            }
        print(f"nearest vectors found through the shortlist: {shortlist_recall(home):.3f}")
    for name, score in scores.items():
        print(f"{name}: {score:.3f}, at least {TARGETS[name]}")
    return int(any(scores[name] < TARGETS[name] for name in scores))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
