import pytest

from ferrum.api.machines.v1 import machines_pb2 as pb
from ferrum.client import Ferrum
from tests.services.runner.conftest import allow, confined, nap, temporary  # noqa: F401


@pytest.fixture
def variant():
    return "bubblewrap"


@pytest.fixture
def machines(dispatcher, confined):  # noqa: F811
    return Ferrum(dispatcher, confined).machines


@pytest.fixture
async def dev(machines):
    created = await machines.create_machine(name="dev")
    assert (created.state, created.fault) == (pb.STATE_ACTIVE, "")
    return created.id


@pytest.fixture
def sh(machines):
    async def run(script, on="dev", **options):
        return await machines.run_command(id=on, argv=["sh", "-c", script], **options)

    return run


@pytest.fixture
def act(machines):
    async def act(action, on="dev", **options):
        moved = await machines.act_on_machine(id=on, action=f"ACTION_{action.upper()}", **options)
        return pb.State.Name(moved.state).removeprefix("STATE_").lower()

    return act
