"""The worker that holds a GGUF model: llama.cpp's HTTP server, on a loopback port."""

import os
import threading

import psutil
import xllamacpp

from ferrum.client.errors import PreconditionError
from ferrum.core.cores import usable_cores
from ferrum.services.inference.worker import Message, Send, serve

_LOG_ERRORS, _LOG_INFO = 1, 3
_FROM_THE_PROMPT = xllamacpp.common_speculative_type.COMMON_SPECULATIVE_TYPE_NGRAM_SIMPLE
_CACHE_TYPES = {
    "f16": xllamacpp.ggml_type.GGML_TYPE_F16,
    "q8_0": xllamacpp.ggml_type.GGML_TYPE_Q8_0,
    "q4_0": xllamacpp.ggml_type.GGML_TYPE_Q4_0,
}


def start(job: Message) -> xllamacpp.Server:
    """Raises PreconditionError if the model can't be loaded."""
    params = xllamacpp.CommonParams()
    params.model.path = job["path"]
    params.hostnames = ["127.0.0.1"]
    params.api_keys = [job["key"]]
    params.ui = False
    params.verbosity = _LOG_INFO if job["verbose"] else _LOG_ERRORS
    params.n_ctx = job["cache_tokens"]
    params.n_parallel = job["slots"]
    # Otherwise each slot has an equal part of the cache, even while the others are idle.
    params.kv_unified = True
    # Take the slot that shares anything with the prompt. In an empty one, a long conversation could
    # not be restored, for want of the room that the last still holds in another.
    params.slot_prompt_similarity = 1e-6
    params.cache_type_k = params.cache_type_v = _CACHE_TYPES[job["kv_cache"]]
    # A cancellation is noticed only between batches.
    params.n_batch = params.n_ubatch = 256
    # Earlier prompts' keys and values, for callers that take turns. The default is 8 GiB.
    params.cache_ram_mib = 1024
    params.warmup = False
    # Code is mostly copied from the prompt. Guessing that, and checking the guess in one batch,
    # is faster than a token at a time.
    params.speculative.types = [_FROM_THE_PROMPT]
    params.speculative.ngram_simple.size_n, params.speculative.ngram_simple.size_m = 4, 8
    # llama.cpp counts the machine's cores, and its threads crawl if they have to share one.
    if (cores := usable_cores()) < (psutil.cpu_count(logical=False) or 0):
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = cores
    try:
        return xllamacpp.Server(params)
    except RuntimeError as error:
        raise PreconditionError(f"llama.cpp couldn't load {job['path']}") from error


def run(job: Message, send: Send) -> None:
    server = start(job)
    try:
        send({"url": server.listening_address})
        threading.Event().wait()
    finally:
        # There's nothing to save, and the server's destructor would wait for its batch.
        os._exit(0)


if __name__ == "__main__":
    serve(run)
