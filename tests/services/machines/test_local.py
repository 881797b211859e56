import asyncio
import json
import os
import signal
from contextlib import aclosing
from dataclasses import replace

import psutil
import pytest

from ferrum.api.machines.v1 import machines_pb2 as pb
from ferrum.client import (
    Ferrum,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    PreconditionError,
)
from ferrum.client.daemon import DaemonChannel
from tests.support import eventually, run_cli

on_each_sandbox = pytest.mark.parametrize("variant", ["bubblewrap", "landlock", "landlock-bare"])


def sleepers(nap):
    found = psutil.process_iter(["cmdline"])
    return [process for process in found if process.info["cmdline"] == ["sleep", nap]]


@on_each_sandbox
async def test_files_outlast_a_stop_and_processes_a_command_and_delete_leaves_nothing(
    machines, dev, sh, act, nap, home, temporary
):
    await sh(f"echo kept >file; mkdir -p a/b; chmod 0 a; setsid sleep {nap} & echo $! >pid")
    assert (await sh("kill -0 $(cat pid)")).exit_code == 0
    assert await act("stop") == "stopped"
    assert not sleepers(nap)
    assert await act("start") == "active"
    assert (await sh(f"cat ~/file; sleep {nap} &")).stdout == "kept\n"
    await eventually(lambda: sleepers(nap))
    assert await act("pause") == "paused"
    assert [one.status() for one in sleepers(nap)] == [psutil.STATUS_STOPPED]
    assert await act("delete") == "deleted"
    assert not sleepers(nap)
    assert not list((home / "machines").iterdir())
    assert not [one for one in temporary.glob("*/*") if not one.name.startswith("idle-")]
    log = (await machines.get_machine(id=dev)).actions
    assert [one.action for one in log] == ["create", "stop", "start", "pause", "delete"]


@on_each_sandbox
async def test_it_sees_no_workspace_and_no_other_machine(machines, dev, sh, workspace, home):
    (workspace / "secret").write_text("x")
    other = (await machines.create_machine(name="other")).id
    await sh("echo x >secret", on=other)
    for path in (workspace / "secret", home / "machines" / other / "secret"):
        assert path.exists()
        assert (await sh(f"cat {path}")).exit_code


async def test_a_server_answers_later_commands_and_goes_on_after_a_freeze(dev, sh, act):
    await sh("echo hello >index.html; python -m http.server 8000 --bind 127.0.0.1 &")
    get = "import urllib.request as r; print(r.urlopen('http://127.0.0.1:8000').read().decode())"
    ask = f'until python -c "{get}" 2>/dev/null; do sleep 0.1; done'
    assert (await sh(ask)).stdout.strip() == "hello"
    assert [await act("suspend"), await act("resume")] == ["suspended", "active"]
    assert (await sh(ask)).stdout.strip() == "hello"


async def test_stop_lets_processes_clean_up_and_a_hard_reboot_does_not(dev, sh, act):
    script = "(trap 'echo bye >>said; exit' TERM; : >ready; sleep 99 & wait) & "
    script += "until rm ready; do sleep 0.01; done"
    for action in ("reboot", "hard_reboot"):
        await sh(script)
        assert await act(action) == "active"
        assert (await sh("cat said")).stdout == "bye\n"


async def test_how_commands_end(machines, dev, sh, nap, dispatcher, confined):
    said = await sh("cat; echo $A $PWD >&2; exit 3", stdin="in", environment={"A": "b"}, folder="/")
    assert (said.stdout, said.stderr, said.exit_code) == ("in", "b /\n", 3)
    assert (await sh("kill -9 $$")).exit_code == 137
    missing = await machines.run_command(id=dev, argv=["nope"])
    assert (missing.exit_code, missing.stderr) == (127, "nope: No such file or directory\n")
    flood = await sh("seq 1000000")
    assert "bytes dropped" in flood.stdout
    assert flood.stdout.endswith("\n1000000\n")
    late = await sh(f"echo begun; sleep {nap}", timeout_seconds=1)
    assert (late.status, late.stdout) == (pb.COMMAND_STATUS_TIMED_OUT, "begun\n")
    await eventually(lambda: not sleepers(nap))

    hasty = Ferrum(dispatcher, replace(confined, patience=0.1)).machines
    running = await hasty.run_command(id=dev, argv=["sleep", nap])
    assert running.status == pb.COMMAND_STATUS_RUNNING
    await eventually(lambda: sleepers(nap))
    ended = await hasty.wait_for_command(command_id=running.command_id, cancel=True)
    assert ended.status == pb.COMMAND_STATUS_CANCELLED
    await eventually(lambda: not sleepers(nap))
    with pytest.raises(InvalidArgumentError):
        await machines.run_command(id=dev, argv=["echo", "a\0b"])


async def test_a_stop_ends_a_command_that_runs(dev, sh, act, nap):
    running = asyncio.create_task(sh(f"echo begun; sleep {nap}"))
    await eventually(lambda: sleepers(nap))
    await act("hard_reboot")
    ended = await running
    assert (ended.status, ended.stdout) == (pb.COMMAND_STATUS_INTERRUPTED, "begun\n")


async def test_a_wrong_policy_stops_no_machine(machines, dev, act, allow):
    allow(netwrk=True)
    with pytest.raises(InvalidArgumentError, match="netwrk"):
        await act("reboot")
    assert (await machines.get_machine(id=dev)).state == pb.STATE_ACTIVE


async def test_the_policy_binds_it(machines, sh, allow):
    allow(denied_commands=["curl"], max_processes=5)
    await machines.create_machine(name="dev")
    with pytest.raises(PermissionDeniedError, match="denies `curl`"):
        await sh("curl")
    assert (await sh("kill $PPID; echo alive")).stdout == "alive\n"
    await sh("for i in 1 2 3 4 5 6; do sleep 99 & done")
    while (machine := await machines.get_machine(id="dev")).state == pb.STATE_ACTIVE:
        await asyncio.sleep(0.2)
    assert machine.state == pb.STATE_STOPPED
    assert "max_processes" in machine.fault
    assert machine.actions[-1].action == "reconcile"
    await machines.create_snapshot(id="dev")
    assert (await machines.get_machine(id="dev")).fault == machine.fault


async def test_a_size_is_its_memory(machines, dev, sh, act):
    assert await act("resize", size="SMALL") == "active"
    assert (await sh("ulimit -d")).stdout == f"{2**20}\n"
    with pytest.raises(InvalidArgumentError, match="small, medium, large"):
        await act("resize", size="huge")
    assert (await machines.get_machine(id=dev)).size == "small"


async def test_a_snapshot_makes_others(machines, dev, sh, act, home):
    await sh("echo one >file; ln -s /etc/passwd link; pwd >where")
    taken = await machines.create_snapshot(id=dev, name="base")
    assert taken.ready
    with pytest.raises(PreconditionError, match="there is a snapshot"):
        await machines.create_snapshot(id=dev, name="BASE")
    await sh("echo two >file")
    await act("delete")
    await machines.create_machine(name="copy", snapshot="base")
    await machines.delete_snapshot(snapshot_id=taken.snapshot_id)
    seen = await sh("cat file; readlink link; test $(cat where) = $PWD", on="copy")
    assert (seen.stdout, seen.exit_code) == ("one\n/etc/passwd\n", 0)
    assert not (home / "machines" / taken.snapshot_id).exists()


async def test_a_sandbox_that_fails_is_an_error_and_delete_works(dispatcher, confined, act):
    strict = Ferrum(dispatcher, replace(confined, sandbox="gvisor")).machines
    created = await strict.create_machine(name="dev")
    assert created.state == pb.STATE_ERROR
    assert "set to gvisor" in created.fault
    assert await act("delete") == "deleted"


async def test_it_is_its_creators_and_the_runner_holds_none_for_others(dispatcher, confined, dev):
    other = Ferrum(dispatcher, replace(confined, principal="other"))
    for name in (dev, "dev"):
        with pytest.raises(NotFoundError):
            await other.machines.run_command(id=name, argv=["true"])
    assert not (await other.machines.list_machines()).machines
    with pytest.raises(PermissionDeniedError):
        await anext(other.runner.hold_sandbox(id="x", argv=["true"], home="/"))
    with pytest.raises(PermissionDeniedError):
        await other.runner.signal_sandbox(id=dev, signal="SANDBOX_SIGNAL_FREEZE")


@pytest.mark.long
async def test_the_command_line_and_a_killed_daemon(environ, workspace, home, nap, context):
    async def ferrum(*words, **more):
        return await asyncio.to_thread(
            run_cli, "machine", *words, environ=environ, cwd=workspace, **more
        )

    (workspace / "note.txt").write_text("kept")
    assert "is active" in (await ferrum("create", "dev")).stdout
    assert "Copied 1 file" in (await ferrum("copy-in", "dev", "note.txt")).stdout
    failed = await ferrum("run", "dev", "sh", "-c", f"sleep {nap} & exit 7")
    assert (failed.returncode, failed.stderr) == (1, "It exited with 7.\n")
    await eventually(lambda: sleepers(nap))
    async with aclosing(DaemonChannel(home, {})) as daemon:
        os.kill((await Ferrum(daemon, context).daemon.get_status()).pid, signal.SIGKILL)
    await eventually(lambda: not sleepers(nap))
    machine = json.loads((await ferrum("show", "dev", "--json")).stdout)
    assert (machine["state"], machine["fault"]) == ("stopped", "it stopped with Ferrum's daemon")
    refused = await ferrum("pause", "dev")
    assert refused.returncode
    assert "start, hard_reboot, resize, delete" in refused.stderr
    await ferrum("start", "dev")
    assert (await ferrum("run", "-i", "dev", "cat", stdin=b"piped")).stdout == "piped"
    await ferrum("copy-out", "dev", "note.txt", "back")
    assert (workspace / "back/note.txt").read_text() == "kept"
