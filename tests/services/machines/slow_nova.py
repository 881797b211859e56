"""The OpenStack driver against real Nova. `scripts/test-nova` runs it."""

import asyncio
import json
import os
import subprocess
from pathlib import Path

import openstack
import pytest

from ferrum.api.machines.v1 import machines_pb2 as pb
from ferrum.client import Ferrum, InvalidArgumentError, PreconditionError
from ferrum.services.machines.drivers.cloud import address_of
from tests.services.machines.test_lifecycle import ACTIONS, NOVA

# The SDK warns of its own use of what it is going to remove.
pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")]
IMAGE = "155d900f-4e14-4e4c-a73d-069cbf4541e6"
NETWORK = "3cb9bc59-5699-4588-a4b1-b87f96708bc6"
THREADED = {"OS_NOVA_DISABLE_EVENTLET_PATCHING": "true"}
STABLE = ["active", "stopped", "paused", "suspended", "error"]
WAYS = {"stopped": "stop", "paused": "pause", "suspended": "suspend"}


@pytest.fixture(scope="module")
def clouds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nova")
    command = [os.environ["NOVA_PYTHON"], Path(__file__).with_name("nova_server.py")]
    with subprocess.Popen(
        command,
        cwd=folder,
        env=os.environ | THREADED,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as nova:
        url = f"http://127.0.0.1:{int(nova.stdout.readline())}/v2.1"
        cloud = {"auth_type": "none", "auth": {"endpoint": url}, "compute_endpoint_override": url}
        (folder / "clouds.yaml").write_text(json.dumps({"clouds": {"test": cloud}}))
        yield folder / "clouds.yaml"


@pytest.fixture
def environ(environ, clouds, monkeypatch):
    monkeypatch.setenv("OS_CLIENT_CONFIG_FILE", str(clouds))
    chosen = {"CLOUD": "test", "IMAGE": IMAGE, "FLAVOR": "m1.tiny", "NETWORK": NETWORK}
    return environ | {f"FERRUM_OPENSTACK_{name}": value for name, value in chosen.items()}


@pytest.fixture
def machines(dispatcher, context):
    return Ferrum(dispatcher, context).machines


@pytest.fixture
def nova(environ):
    with openstack.connect("test") as connection:
        yield connection.compute


@pytest.fixture
def in_state(machines, act, nova):
    async def make(state):
        created = await machines.create_machine(name="vm", driver="openstack")
        assert (created.state, created.fault) == (pb.STATE_ACTIVE, "")
        if state == "error":
            nova.reset_server_state(nova.find_server(created.id), "error")
        elif state != "active":
            assert await act(WAYS[state], on=created.id) == state
        return created.id

    return make


def moves_from(state):
    return [*NOVA[state], *["snapshot"] * (state != "error")]


@pytest.fixture
def do(machines, act):
    async def do(action, id):
        if action == "snapshot":
            assert (await machines.create_snapshot(id=id)).ready
        else:
            await act(action, on=id, size="m1.small" * (action == "resize"))

    return do


@pytest.mark.parametrize("state", STABLE)
async def test_nova_refuses_what_ferrum_does(do, nova, in_state, state):
    server = nova.find_server(id := await in_state(state))
    bodies = {
        "start": {"os-start": None},
        "stop": {"os-stop": None},
        "reboot": {"reboot": {"type": "SOFT"}},
        "resize": {"resize": {"flavorRef": "2"}},
        "snapshot": {"createImage": {"name": "x"}},
    }
    for action in sorted({*ACTIONS, "snapshot"} - {*moves_from(state)}):
        with pytest.raises(PreconditionError, match=f"is {state}"):
            await do(action, id)
        body = bodies.get(action, {action: None})
        assert nova.post(f"/servers/{server.id}/action", json=body).status_code == 409, action
    await do("delete", id)


@pytest.mark.parametrize(("state", "action"), [(s, a) for s in STABLE for a in moves_from(s)])
async def test_nova_ends_where_ferrum_does(machines, do, nova, in_state, state, action):
    await do(action, id := await in_state(state))
    machine = await machines.get_machine(id=id)
    assert (machine.actions[-1].action, machine.actions[-1].note) == (action, "")
    if action != "delete":
        (real,) = nova.servers(name=id)
        assert pb.State.Name(machine.state) == f"STATE_{real.vm_state.upper()}"
        assert (real.task_state, real.flavor.original_name) == (None, machine.size)
        await do("delete", id)
    assert not nova.find_server(id)


async def test_records_follow_what_is_done_in_openstack(machines, act, nova, in_state):
    id = await in_state("active")
    server = nova.get_server(nova.find_server(id))
    assert address_of(server) == next(iter(server.addresses.values()))[0]["addr"]
    nova.pause_server(server)
    assert (await machines.get_machine(id=id)).state == pb.STATE_PAUSED
    nova.delete_server(server)
    assert "no such server" in (await machines.get_machine(id=id)).fault
    assert await act("delete", on=id) == "deleted"


async def test_failures_name_their_cause_and_delete_works(machines, act, nova):
    with pytest.raises(InvalidArgumentError, match=r"m1\.tiny"):
        await machines.create_machine(name="vm", driver="openstack", size="nope")
    nova.create_flavor(name="vast", ram=10**7, vcpus=1, disk=1)
    failed = await machines.create_machine(name="vm", driver="openstack", size="vast")
    assert failed.state == pb.STATE_ERROR
    assert "No valid host" in failed.fault or "Quota exceeded" in failed.fault
    assert await act("delete", on=failed.id) == "deleted"
    assert not nova.find_server(failed.id)


async def test_a_snapshot_boots_and_a_delete_overtakes_a_build(machines, act, nova, in_state):
    taken = await machines.create_snapshot(id=await in_state("active"))
    copy = await machines.create_machine(name="copy", snapshot=taken.snapshot_id)
    assert copy.state == pb.STATE_ACTIVE
    assert nova.get_server(nova.find_server(copy.id)).image.id != IMAGE
    building = asyncio.create_task(machines.create_machine(name="brief", driver="openstack"))
    while not (await machines.list_machines(state=pb.STATE_BUILDING)).machines:
        assert not building.done()
    assert await act("delete", on="brief") == "deleted"
    assert not nova.find_server((await building).id)
