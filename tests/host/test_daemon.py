import asyncio
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import aclosing
from pathlib import Path

import grpc
import psutil
import pytest

from ferrum.api.coding.v1.coding_pb2 import ReadFileRequest
from ferrum.api.coding.v1.coding_pb2_grpc import CodingServiceStub
from ferrum.api.daemon.v1.daemon_pb2 import DESCRIPTOR, StopRequest
from ferrum.client import (
    CallContext,
    Ferrum,
    PermissionDeniedError,
    UnauthenticatedError,
    UnavailableError,
    connect,
)
from ferrum.client import daemon as daemon_client
from ferrum.client.grpc_channel import CONTEXT_KEY, GrpcChannel
from ferrum.client.home import DaemonFiles, local_secret
from ferrum.host.daemon import Daemon
from ferrum.host.dispatch import Dispatcher
from ferrum.host.grpc_door import local_callers, serve_grpc
from tests.support import eventually, run_cli


@pytest.fixture
async def ferrum(workspace, environ):
    async with connect([workspace], environ) as ferrum:
        yield ferrum


async def pid_of(ferrum):
    return (await ferrum.daemon.get_status()).pid


async def is_busy(ferrum):
    return (await ferrum.daemon.get_status()).busy


@pytest.fixture
def spawned(monkeypatch):
    """The processes that clients start."""
    processes, popen = [], subprocess.Popen

    def noted(*arguments, **options):
        processes.append(popen(*arguments, **options))
        return processes[-1]

    monkeypatch.setattr(subprocess, "Popen", noted)
    return processes


async def test_clients_that_start_at_once_start_one_daemon(environ, spawned):
    """A second one could still be loading when the first is stopped, and would take its place."""

    async def pid():
        async with connect([], environ) as ferrum:
            return await pid_of(ferrum)

    assert await asyncio.gather(*(pid() for _ in range(4))) == [one.pid for one in spawned] * 4


async def test_one_that_is_still_starting_is_stopped_too(ferrum, spawned):
    call = asyncio.create_task(pid_of(ferrum))
    (process,) = await eventually(lambda: spawned)
    call.cancel()
    await asyncio.wait([call])
    assert await ferrum.channel.stop()
    await eventually(lambda: process.returncode == 0)


async def test_its_socket_is_private_and_short_however_long_the_data_folders_path(environ, home):
    deep = home / ("x" * 150)
    async with connect([], environ | {"FERRUM_HOME": str(deep)}) as ferrum:
        await pid_of(ferrum)
        socket = Path(DaemonFiles(deep).address.read_text().removeprefix("unix:"))
        assert socket.parent.stat().st_mode & 0o077 == 0
        assert await ferrum.channel.stop()
    assert not socket.parent.exists()


async def test_a_call_without_the_secret_is_refused(ferrum, home):
    await pid_of(ferrum)
    async with aclosing(GrpcChannel(DaemonFiles(home).address.read_text(), "guess")) as channel:
        with pytest.raises(UnauthenticatedError):
            await Ferrum(channel, CallContext()).daemon.get_status()


async def test_a_stock_grpc_stub_works(ferrum, home, workspace):
    (workspace / "a.txt").write_text("hello")
    await pid_of(ferrum)
    metadata = [
        ("authorization", f"Bearer {local_secret(home)}"),
        (CONTEXT_KEY, ferrum.context.to_bytes()),
    ]
    async with grpc.aio.insecure_channel(DaemonFiles(home).address.read_text()) as channel:
        read_file = CodingServiceStub(channel).ReadFile
        assert (
            await read_file(ReadFileRequest(path="a.txt"), metadata=metadata)
        ).content == "hello"
        with pytest.raises(grpc.aio.AioRpcError) as raised:
            await read_file(ReadFileRequest(path="b.txt"), metadata=metadata)
    assert raised.value.code() == grpc.StatusCode.NOT_FOUND


async def test_stopping_it_is_kept_for_people(ferrum, environ):
    pid = await pid_of(ferrum)
    with pytest.raises(PermissionDeniedError, match="operator"):
        await ferrum.daemon.stop()
    assert "is idle" in run_cli("daemon", "status", environ=environ).stdout
    assert run_cli("daemon", "stop", environ=environ).stdout == "The daemon has stopped.\n"
    await eventually(lambda: not psutil.pid_exists(pid))
    assert run_cli("daemon", "status", environ=environ).returncode == 1
    assert run_cli("daemon", "stop", environ=environ).returncode == 0


async def test_it_holds_no_key_and_no_model_of_the_client_that_started_it(environ):
    for model in ("claude-first", "claude-second"):
        own = {"FERRUM_MODEL": model, "ANTHROPIC_API_KEY": "k"}
        async with connect([], environ | own) as ferrum:
            assert (await ferrum.inference.describe_model()).model == model
            assert not own.keys() & psutil.Process(await pid_of(ferrum)).environ().keys()


@pytest.mark.long
async def test_it_ends_when_idle_but_not_while_it_has_work(workspace, environ):
    async with connect([workspace], environ | {"FERRUM_DAEMON_IDLE_SECONDS": "2"}) as ferrum:
        pid = await pid_of(ferrum)
        assert (await ferrum.runner.run_command(argv=["sleep", "3"])).exit_code == 0
        await eventually(lambda: not psutil.pid_exists(pid))
        assert await pid_of(ferrum) != pid


async def test_a_killed_daemon_fails_the_call_and_is_replaced_for_the_next(ferrum):
    pid = await pid_of(ferrum)
    job = asyncio.create_task(ferrum.runner.run_command(argv=["sleep", "60"]))
    await eventually(lambda: is_busy(ferrum))
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(UnavailableError, match="ended during the call"):
        await job
    assert await pid_of(ferrum) != pid


@pytest.mark.long
async def test_only_a_newer_version_replaces_it_and_only_once_idle(ferrum, environ, monkeypatch):
    async def pid_seen_by(version):
        with monkeypatch.context() as patch:
            patch.setattr(daemon_client, "version", lambda: version)
            async with connect([], environ) as other:
                return await pid_of(other)

    pid = await pid_of(ferrum)
    assert await pid_seen_by("0.0.1") == pid
    job = asyncio.create_task(ferrum.runner.run_command(argv=["sleep", "60"]))
    await eventually(lambda: is_busy(ferrum))
    assert await pid_seen_by("999") == pid
    job.cancel()

    async def idle():
        return not await is_busy(ferrum)

    await eventually(idle)
    assert await pid_seen_by("999") != pid


async def test_one_that_is_ending_but_still_answers_is_not_running(settings, home):
    daemon = Daemon(settings)
    await daemon.stop(StopRequest(), CallContext())
    services = DESCRIPTOR.services_by_name.values()
    with tempfile.TemporaryDirectory() as folder:
        address = f"unix:{folder}/socket"
        (settings.folder("daemon") / "address").write_text(address)
        callers = local_callers(local_secret(home))
        async with (
            serve_grpc(Dispatcher(lambda _: daemon), services, address, callers),
            aclosing(GrpcChannel(address, local_secret(home))) as direct,
        ):
            assert (await Ferrum(direct, CallContext()).daemon.get_status()).ending
            assert await daemon_client.DaemonChannel(home, {}).running() is None


async def test_a_daemon_that_cant_start_says_why(environ):
    async with connect([], environ | {"FERRUM_LOG_LEVEL": "loud"}) as ferrum:
        with pytest.raises(UnavailableError, match="didn't start: FERRUM_LOG_LEVEL is 'loud'"):
            await pid_of(ferrum)


async def test_one_that_is_killed_as_it_starts_says_so_and_leaves_the_lock(ferrum, monkeypatch):
    dying = [sys.executable, "-c", "import os; os.kill(os.getpid(), 9)"]
    monkeypatch.setattr(subprocess, "Popen", lambda _, p=subprocess.Popen, **how: p(dying, **how))
    with pytest.raises(UnavailableError, match="didn't start: signal 9 killed it"):
        await pid_of(ferrum)
    assert not await ferrum.channel.stop()


def test_sqlalchemy_is_whole_before_any_thread_can_use_it():
    probe = "import sys, ferrum.host.daemon; sys.exit('sqlalchemy.orm' not in sys.modules)"
    assert subprocess.run([sys.executable, "-c", probe]).returncode == 0
