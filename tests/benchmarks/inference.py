"""Tokens per second through Ferrum, beside the bare llama.cpp server and beside transformers.

python -m tests.benchmarks.inference [--peer PYTHON_WITH_TORCH_AND_TRANSFORMERS]

Needs quiet cores. Exits 1 if a target is missed.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from contextlib import AsyncExitStack
from functools import partial
from statistics import median

from ferrum.client import connect
from ferrum.core.settings import Settings
from ferrum.services.inference import llama_cpp, worker
from ferrum.services.inference.chat_template import ChatTemplate
from ferrum.services.inference.engine import Prompt, Turn
from ferrum.services.inference.library import Library
from ferrum.services.inference.names import HubModel
from tests.services.inference.helpers import pull, user
from tests.support import FERRUM

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REPLY_TOKENS = 128
BARE_TARGET, TRANSFORMERS_TARGET = 0.95, 3
SUBJECTS = ("a lighthouse", "a fox", "an old clock", "a river")

TRANSFORMERS = """
import json, sys, torch, transformers
name, most = sys.argv[1], int(sys.argv[2])
tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
for line in sys.stdin:
    chats = [[{"role": "user", "content": text}] for text in json.loads(line)]
    batch = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_dict=True, return_tensors="pt"
    )
    output = model.generate(**batch, do_sample=False, min_new_tokens=most, max_new_tokens=most)
    print(output[:, batch["input_ids"].shape[1] :].numel(), flush=True)
"""


async def through_ferrum(ferrum, streamed, text):
    request = {"model": MODEL, "messages": user(text), "max_tokens": REPLY_TOKENS}
    if streamed:
        reply = [piece async for piece in ferrum.inference.stream_generation(**request)][-1].reply
    else:
        reply = await ferrum.inference.generate(**request)
    assert reply.tier == llama_cpp.TIER, reply
    return reply.usage.output_tokens


class Bare:
    """The same server with the same parameters, and a client that does next to nothing."""

    def __init__(self, url, key):
        self._url, self._headers = url, {"Authorization": f"Bearer {key}"}
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        about = json.loads(self._call("/props", None))
        tokens = {name: about[name] for name in ("bos_token", "eos_token")}
        self._template = ChatTemplate(about["chat_template"], **tokens)

    async def generate(self, streamed, text):
        prompt = Prompt(turns=(Turn("user", text),), max_tokens=REPLY_TOKENS)
        request = llama_cpp.completion_request(prompt, self._template.render(prompt), REPLY_TOKENS)
        request |= {"stream": streamed, "return_progress": False}
        body = await asyncio.to_thread(self._call, "/completion", json.dumps(request).encode())
        return json.loads(body.rpartition(b"\ndata:")[2])["tokens_predicted"]

    def _call(self, path, body):
        request = urllib.request.Request(self._url + path, body, self._headers)
        with self._opener.open(request) as response:
            return response.read()


async def start_bare(stack):
    settings = Settings.load(os.environ)
    plan = await Library(settings).plan(HubModel(MODEL))
    job = llama_cpp.server_job(plan.path, plan.context_tokens, settings.kv_cache, verbose=False)
    job["key"] = os.urandom(16).hex()
    server = await stack.enter_async_context(
        worker.start("ferrum.services.inference.llama_server", job, verbose=False)
    )
    return Bare((await server.receive())["url"], job["key"])


def start_transformers(stack, python):
    command = [python, "-c", TRANSFORMERS, MODEL, str(REPLY_TOKENS)]
    peer = stack.enter_context(
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    )

    async def generate(texts):
        print(json.dumps(texts), file=peer.stdin, flush=True)
        return int(await asyncio.to_thread(peer.stdout.readline))

    return generate


async def at_once(generate, streamed, texts):
    return sum(await asyncio.gather(*(generate(streamed, text) for text in texts)))


async def measure(ways, rounds):
    """Tokens per second in each round, by way and number of requests."""
    for way in ways.values():
        await way(["Say hello."])
    rates = defaultdict(list)
    for number in range(rounds):
        for requests in (1, 4):
            texts = [
                f"Story {number}.{requests}: write a very long story about {subject}."
                for subject in SUBJECTS[:requests]
            ]
            for name in list(ways)[:: -1 if number % 2 else 1]:
                # It takes as long as all the others together.
                if name != "transformers" or number % 3 == 0:
                    start = time.perf_counter()
                    tokens = await ways[name](texts)
                    rates[name, requests].append(tokens / (time.perf_counter() - start))
    return rates


def report(rates):
    """Print the medians, and return whether the targets are met."""
    met = True
    for requests in (1, 4):
        for mode in ("whole", "streamed"):
            ours, bare = rates[f"Ferrum {mode}", requests], rates[f"bare {mode}", requests]
            ratios = [a / b for a, b in zip(ours, bare, strict=True)]
            met &= median(ratios) >= BARE_TARGET
            line = (
                f"{requests} at once, {mode:8}: {median(ours):6.1f} tokens/s; "
                f"bare {median(bare):6.1f}: {median(ratios):.1%} "
                f"({min(ratios):.0%} to {max(ratios):.0%})"
            )
            if peer := rates.get(("transformers", requests)):
                times = median(ours) / median(peer)
                met &= times >= TRANSFORMERS_TARGET
                line += f"; transformers {median(peer):5.1f}: {times:.1f} times"
            print(line)
    print(f"Targets: {BARE_TARGET:.0%} of bare, {TRANSFORMERS_TARGET} times transformers")
    return met


async def run(peer, rounds):
    async with AsyncExitStack() as stack:
        home = os.environ["FERRUM_HOME"] = stack.enter_context(tempfile.TemporaryDirectory())
        stack.callback(subprocess.run, [FERRUM, "daemon", "stop"], capture_output=True)
        ferrum = await stack.enter_async_context(connect([home]))
        await pull(ferrum, MODEL)
        bare = await start_bare(stack)
        ways = {}
        for mode, streamed in (("whole", False), ("streamed", True)):
            ways[f"Ferrum {mode}"] = partial(at_once, partial(through_ferrum, ferrum), streamed)
            ways[f"bare {mode}"] = partial(at_once, bare.generate, streamed)
        if peer:
            ways["transformers"] = start_transformers(stack, peer)
        return await measure(ways, rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="a Python that has torch and transformers")
    parser.add_argument("--rounds", type=int, default=6)
    arguments = parser.parse_args()
    met = report(asyncio.run(run(arguments.peer, arguments.rounds)))
    if not arguments.peer:
        print("transformers wasn't measured: give --peer")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
