"""The worker that holds a GGUF model: llama.cpp's HTTP server, on a loopback port."""

import os
import threading

import xllamacpp

from ferrum.client.errors import PreconditionError
from ferrum.services.inference.worker import Message, Send, serve

_LOG_ERRORS, _LOG_INFO = 1, 3


def run(job: Message, send: Send) -> None:
    params = xllamacpp.CommonParams()
    params.model.path = job["path"]
    params.hostnames = ["127.0.0.1"]
    params.api_keys = [job["key"]]
    params.ui = False
    params.verbosity = _LOG_INFO if job["verbose"] else _LOG_ERRORS
    params.n_ctx = job["context_tokens"]
    # Slots would divide the context among them.
    params.n_parallel = 1
    # A cancellation is noticed only between batches.
    params.n_batch = params.n_ubatch = 256
    # Earlier prompts' keys and values, for callers that take turns. The default is 8 GiB.
    params.cache_ram_mib = 1024
    params.warmup = False
    try:
        server = xllamacpp.Server(params)
    except RuntimeError as error:
        raise PreconditionError(f"llama.cpp couldn't load {job['path']}") from error
    try:
        send({"url": server.listening_address})
        threading.Event().wait()
    finally:
        # There's nothing to save, and the server's destructor would wait for its batch.
        os._exit(0)


if __name__ == "__main__":
    serve(run)
