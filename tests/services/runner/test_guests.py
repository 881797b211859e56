"""Real jobs on the back ends that take seconds to start, so each test asks several things."""

import asyncio
import os
import socket
from dataclasses import replace
from functools import partial

import psutil
import pytest

from ferrum.api.coding.v1 import testing_pb2
from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.client import Ferrum, PreconditionError
from ferrum.services.runner.sandboxes import microvm
from ferrum.services.runner.sandboxes.base import NETWORK_GAP
from tests.services.runner.support import changes, contents, make_venv
from tests.support import (
    PROGRAMS,
    eventually,
    make_repository,
    require,
    require_program,
    write_files,
)

SLOW = ("microvm", "docker", "podman")
KERNELS = PROGRAMS.parent / "kernel/boot"
CONNECT = """python3 -IS -c 'import socket, sys; socket.create_connection(sys.argv[1:], 5)'"""


@pytest.fixture(params=["gvisor", *(pytest.param(name, marks=pytest.mark.long) for name in SLOW)])
def variant(request):
    return request.param


@pytest.fixture
def allow(allow, variant, monkeypatch):
    """Writes a policy that also has what the back end needs."""
    settings = {}
    if variant == "gvisor":
        require_program("runsc")
    elif variant == "microvm":
        if os.uname().machine != "x86_64":
            pytest.skip("the microVM needs an x86-64 machine")
        require_program(microvm.QEMU)
        require(KERNELS.is_dir(), "a kernel, which scripts/kernel unpacks")
        settings["kernel"] = next(KERNELS.glob("vmlinuz-*"))
        settings["max_memory"] = "256 MiB"  # an emulated kernel takes seconds to set up gigabytes
        monkeypatch.setattr(microvm, "has_kvm", lambda: False)
    elif image := os.environ.get(f"FERRUM_TEST_{variant.upper()}_IMAGE"):
        settings["image"] = image
    else:
        pytest.skip(
            f"needs an engine, and FERRUM_TEST_{variant.upper()}_IMAGE with python3 and git"
        )
    allow(**settings)
    return partial(allow, **settings)


@pytest.fixture
def listener(variant):
    """A server on this machine's loopback, and where a guest with a network finds it."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        # qemu's network leads this address to the loopback of the machine that it runs on.
        yield server, "10.0.2.2" if variant == "microvm" else "127.0.0.1", server.getsockname()[1]


async def test_a_job_has_what_its_view_allows_and_no_more(
    sh, allow, listener, workspace, tmp_path, home, variant
):
    make_repository(workspace, {"edited": "1\n", "removed": ""})
    write_files(tmp_path, {"shown/file": "public\n", "open/old": "", "user/notes": "private"})
    allow(readable=[tmp_path / "shown"], writable=[tmp_path / "open"], max_file_size=10**6)
    before = contents(workspace / ".git")
    script = f"""
        cat "$1/shown/file" "$1/user/notes" "$1/data/policy.toml"; git log --format=%s
        echo x > "$1/shown/file"; echo x > "$1/open/new"; echo x > .git/config; mv .git gone
        (head -c 2000000 /dev/zero > "$TMPDIR/big"; wc -c < "$TMPDIR/big") 2>/dev/null
        uname -r > "$1/open/kernel"; seq 30000 > /dev/stderr
        cat given > edited; rm removed; (umask 222; echo 3 > added)
        {CONNECT} "$2" "$3" 2>/dev/null || exit 7"""

    files = {"inputs": {"given": b"2\n"}, "artifacts": ["added"]}
    job = await sh(script, tmp_path, *listener[1:], apply_changes=True, **files)

    assert (job.isolation, job.exit_code) == (variant, 7), job
    assert job.stdout == "public\nStart\n1000000\n"
    assert job.stderr.endswith("\n29999\n30000\n")
    assert changes(job) == {"added": "added", "edited": "modified", "removed": "deleted"}
    assert [(workspace / name).read_text() for name in ("edited", "added")] == ["2\n", "3\n"]
    assert contents(workspace / ".git") == before
    assert contents(tmp_path / "shown") == {"file": b"public\n"}
    assert [artifact.text for artifact in job.artifacts] == ["3\n"]
    opened = contents(tmp_path / "open")
    is_own_kernel = opened.pop("kernel").decode().strip() != os.uname().release
    assert is_own_kernel or variant in ("docker", "podman")
    assert opened == {"old": b"", "new": b"x\n"}
    with pytest.raises(BlockingIOError):
        listener[0].accept()


@pytest.mark.long
@pytest.mark.parametrize("variant", ["gvisor"])
async def test_a_projects_tests_run_with_its_toolchain_on_another_kernel(
    dispatcher, confined, allow, workspace
):
    write_files(make_venv(workspace / ".venv"), {"installed.py": f"HOST = {os.uname().release!r}"})
    test = "import installed, os\ndef test_kernel():\n    assert os.uname()[2] != installed.HOST"
    write_files(workspace, {"test_a.py": test})
    before = contents(workspace)

    tests = await Ferrum(dispatcher, replace(confined, patience=None)).coding.run_tests()

    assert (tests.status, tests.passed) == (testing_pb2.TEST_STATUS_PASSED, 1), tests
    assert tests.isolation == confined.sandbox
    assert contents(workspace) == before


async def test_an_allowed_network_works_and_a_cancelled_job_leaves_nothing(
    dispatcher, confined, allow, listener, workspace, tmp_path, temporary, variant
):
    async def is_heard():
        return (await runner.get_job(job_id=started.job_id)).stdout

    (tmp_path / "open").mkdir()
    allow(network=True, writable=[tmp_path / "open"])
    earlier = set(psutil.Process().children(recursive=True))
    script = f"""trap '' TERM; touch made; {CONNECT} "$2" "$3"; echo so far
        (setsid sleep 300 &); touch "$1/open/ready"; sleep 300"""
    runner = Ferrum(dispatcher, replace(confined, patience=0)).runner
    argv = ["sh", "-c", script, "sh", *map(str, [tmp_path, *listener[1:]])]
    started = await runner.run_command(argv=argv, apply_changes=True)
    await eventually((tmp_path / "open/ready").exists, seconds=120)
    await eventually(is_heard)
    processes = set(psutil.Process().children(recursive=True)) - earlier

    await runner.cancel_job(job_id=started.job_id)
    job = await Ferrum(dispatcher, confined).runner.get_job(job_id=started.job_id)

    assert (job.status, job.stdout) == (pb.JOB_STATUS_CANCELLED, "so far\n")
    assert len(processes) >= 2
    assert [process for process in processes if process.is_running()] == []
    assert contents(workspace) == {}
    await eventually(lambda: not list(temporary.glob("*-jobs/*")))
    if variant in ("gvisor", "microvm"):  # a container's loopback is its own
        listener[0].accept()[0].close()
        assert NETWORK_GAP in job.isolation_gaps


async def test_a_time_out_while_the_guest_starts_leaves_nothing(sh, allow, temporary):
    job = await sh("sleep 300", timeout_seconds=0.3)

    assert job.status == pb.JOB_STATUS_TIMED_OUT
    commands = [process.info["cmdline"] or [] for process in psutil.process_iter(["cmdline"])]
    assert [command for command in commands if str(temporary) in " ".join(command)] == []
    await eventually(lambda: not list(temporary.glob("*-jobs/*")))


@pytest.mark.parametrize(
    ("variant", "remedy"),
    [("gvisor", "runsc"), ("microvm", "bubblewrap"), ("podman", "podman isn't installed")],
)
async def test_a_missing_program_is_named_and_nothing_else_stands_in(
    dispatcher, confined, tmp_path, remedy
):
    caller = replace(confined, environment={"PATH": str(tmp_path)})

    with pytest.raises(PreconditionError, match=remedy):
        await Ferrum(dispatcher, caller).runner.run_command(argv=["true"])


@pytest.mark.parametrize("variant", ["microvm"])
async def test_a_kernel_that_wont_do_is_refused_with_the_remedy(sh, allow, tmp_path):
    image = next(KERNELS.glob("vmlinuz-*"))
    version = image.name.removeprefix("vmlinuz-")
    listings = {f"cloud/lib/modules/{version}/modules.{name}": "" for name in ("order", "builtin")}
    with open(image, "rb") as file:
        head = file.read(65536)
    write_files(tmp_path, {"text": "", "a/b/alone": head, "cloud/boot/image": head, **listings})
    reasons = {
        "absent": "No such file",
        "text": "isn't a Linux kernel",
        "a/b/alone": "its modules aren't in",
        "cloud/boot/image": "lacks the module",
    }
    for name, reason in reasons.items():
        allow(kernel=tmp_path / name)

        with pytest.raises(PreconditionError, match=f"{reason}.*linux-image-amd64"):
            await sh("true")


@pytest.mark.parametrize("variant", ["gvisor"])
@pytest.mark.long
async def test_a_guests_errors_wait_for_a_reader_that_lags(runner, allow):
    command = pb.RunCommandRequest(argv=["sh", "-c", "head -c 4000000 /dev/zero >&2"])
    size = 0
    async for event in runner.stream_command(command=command):
        if event.stderr and not size:
            await asyncio.sleep(1)
        size += len(event.stderr)

    assert (size, event.result.status) == (4_000_000, pb.JOB_STATUS_EXITED)
