import asyncio
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest

from ferrum.api.inference.v1 import inference_pb2
from ferrum.client import (
    InvalidArgumentError,
    NotFoundError,
    PreconditionError,
    connect_sync,
)
from ferrum.host.grpc_door import grpc_server, local_callers
from tests.support import eventually

INTERRUPTED = """
import os, sys
from ferrum.client import PreconditionError, connect_sync

ferrum = connect_sync(["."])
try:
    ferrum.runner.run_command(argv=["sleep", sys.argv[1]])
except KeyboardInterrupt:
    input()
print(ferrum.runner.run_command(argv=["echo", "still usable"]).stdout, end="", flush=True)
if os.fork() == 0:
    try:
        ferrum.coding.list_dir()
    except PreconditionError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""


async def test_it_works_inside_an_event_loop_and_from_threads(workspace, environ):
    with connect_sync([workspace], environ) as ferrum:
        ferrum.coding.write_file(path="first", content="in the loop")
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(lambda n: ferrum.coding.write_file(path=n, content=n), "abcdefgh"))
        with pytest.raises(NotFoundError, match="missing"):
            ferrum.coding.read_file(path="missing")
        (workspace / "inner").mkdir()
        inner = ferrum.using(replace(ferrum.context, roots=(workspace / "inner",)))
        inner.coding.write_file(path="narrowed", content="yes")
    names = ["first", *"abcdefgh", "inner/narrowed"]
    assert [(workspace / name).read_text() for name in names] == ["in the loop", *"abcdefgh", "yes"]
    with pytest.raises(PreconditionError, match="closed"):
        inner.coding.list_dir()


def test_a_wrong_argument_is_refused_at_once(tmp_path, environ):
    with pytest.raises(InvalidArgumentError, match="does not exist"):
        connect_sync([tmp_path / "missing"], environ)


@pytest.mark.long
async def test_ctrl_c_ends_the_work_and_leaves_the_client_usable(workspace, environ):
    seconds = f"100.{psutil.Process().pid}"

    def sleeping():
        return any(
            p.info["cmdline"] == ["sleep", seconds] for p in psutil.process_iter(["cmdline"])
        )

    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", INTERRUPTED, seconds]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=environ, cwd=workspace, text=True, **pipes) as script:
        await eventually(sleeping)
        script.send_signal(signal.SIGINT)
        await eventually(lambda: not sleeping())
        output, errors = script.communicate("\n", timeout=60)
    assert (script.returncode, errors) == (0, "")
    assert output.startswith("still usable\ngRPC doesn't survive a fork")


class Puller:
    """Streams two messages. Then it fails, ends or waits, as the model's name says."""

    def __init__(self):
        self.waiting = self.left = False

    async def stream(self, method, request, context):
        try:
            for done in (0, 1):
                yield inference_pb2.PullModelResponse(done_bytes=done)
            if request.model == "fails":
                raise NotFoundError("no such model")
            if request.model == "waits":
                self.waiting = True
                await asyncio.Event().wait()
        finally:
            self.left = True


@pytest.fixture
async def pulling():
    puller, services = Puller(), inference_pb2.DESCRIPTOR.services_by_name.values()
    server = grpc_server(puller, services, local_callers("secret"))
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    await server.start()
    with connect_sync(address=address, token="secret") as ferrum:
        yield puller, ferrum
    await server.stop(None)


async def test_a_stream_gives_its_messages_and_then_its_error(pulling):
    _, ferrum = pulling
    whole = await asyncio.to_thread(list, ferrum.inference.pull_model(model="ends"))
    assert [message.done_bytes for message in whole] == [0, 1]
    seen = []
    with pytest.raises(NotFoundError, match="no such model"):
        await asyncio.to_thread(seen.extend, ferrum.inference.pull_model(model="fails"))
    assert seen == whole


async def test_leaving_a_stream_cancels_it(pulling):
    puller, ferrum = pulling
    await asyncio.to_thread(lambda: next(ferrum.inference.pull_model(model="waits")))
    await eventually(lambda: puller.left)


async def test_closing_the_client_ends_another_threads_call(pulling):
    puller, ferrum = pulling
    reading = asyncio.create_task(
        asyncio.to_thread(list, ferrum.inference.pull_model(model="waits"))
    )
    await eventually(lambda: puller.waiting)
    ferrum.close()
    with pytest.raises(PreconditionError, match="closed"):
        await reading
    await eventually(lambda: puller.left)
