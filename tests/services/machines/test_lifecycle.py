"""The table, races and crashes, on a driver whose work ends when the test says so."""

import asyncio
from dataclasses import replace

import pytest
from hypothesis import settings as limits
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as explore

from ferrum.api.machines.v1 import machines_pb2 as pb
from ferrum.client import CallContext, LimitExceededError, PreconditionError
from ferrum.core.ids import id_for
from ferrum.core.times import now
from ferrum.services.machines import keeper
from ferrum.services.machines.drivers.base import Sighting
from ferrum.services.machines.drivers.local import LocalDriver
from ferrum.services.machines.lifecycle import Lifecycle
from ferrum.services.machines.machine import Machine, State
from ferrum.services.machines.store import Store
from tests.support import eventually

NOVA = {
    "building": {"delete": "deleted"},
    "active": {"stop": "stopped", "pause": "paused", "suspend": "suspended", "delete": "deleted"}
    | dict.fromkeys(["reboot", "hard_reboot", "resize"], "active"),
    "stopped": {
        "start": "active",
        "hard_reboot": "active",
        "resize": "stopped",
        "delete": "deleted",
    },
    "paused": {"unpause": "active", "hard_reboot": "active", "delete": "deleted"},
    "suspended": {"resume": "active", "hard_reboot": "active", "delete": "deleted"},
    "error": {"stop": "stopped", "hard_reboot": "active", "delete": "deleted"},
    "deleted": {},
}
ACTIONS = sorted({action for moves in NOVA.values() for action in moves})
CALLER = CallContext()


class Gated:
    def __init__(self):
        self.actions, self.verdicts, self.real = LocalDriver.actions, asyncio.Queue(), State.STOPPED

    async def complete(self, machine):
        return machine

    async def prepare(self, action, machine):
        pass

    async def act(self, action, machine, context):
        if not await self.verdicts.get():
            raise PreconditionError("the disk is on fire")

    async def observe(self, machine):
        return Sighting(self.real)


async def created(lifecycle):
    machine = Machine(id=id_for("machine", ""), name="m", owner="o", driver="gated", node="n")
    await lifecycle.create(machine, CALLER)
    return machine.id


@pytest.mark.long
def test_any_walk_agrees_with_the_table(settings):
    store = Store(replace(settings, max_machines=10**6))

    class Walk(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.loop, self.driver = asyncio.Runner(), Gated()
            self.lifecycle = Lifecycle(store, {"gated": self.driver})
            self.id = self.loop.run(created(self.lifecycle))
            self.state, self.target, self.log = "building", "active", ["create"]

        def machine(self):
            return self.loop.run(store.get(self.id))

        @rule(action=st.sampled_from(ACTIONS))
        def ask(self, action):
            asking = self.lifecycle.act(self.machine(), action, CALLER, id_for("size", ""))
            is_free = not self.target or (action == "delete" and self.target != "deleted")
            if action in NOVA[self.state] and is_free:
                self.loop.run(asking)
                self.target = NOVA[self.state][action]
                self.log.append(action)
            else:
                with pytest.raises(PreconditionError, match=f"is {self.state}.*allowed from"):
                    self.loop.run(asking)

        @precondition(lambda self: self.state != "deleted" and not self.target)
        @rule(data=st.data())
        def ask_for_something_allowed(self, data):
            self.ask(data.draw(st.sampled_from(sorted(NOVA[self.state], key="delete".__eq__))))

        @precondition(lambda self: self.target)
        @rule(works=st.sampled_from([True, True, True, False]))
        def finish(self, works):
            self.driver.verdicts.put_nowait(works)
            settled = self.loop.run(self.lifecycle.settled(self.id, None))
            assert ("on fire" in settled.fault) != works
            self.state, self.target = self.target if works else "error", None

        @precondition(lambda self: self.target not in (None, "deleted"))
        @rule(real=st.sampled_from([State.ACTIVE, State.STOPPED, State.PAUSED]))
        def crash(self, real):
            self.loop.run(self.lifecycle.aclose())
            self.lifecycle, self.driver.real = Lifecycle(store, {"gated": self.driver}), real
            self.loop.run(self.lifecycle.reconcile(self.machine()))
            self.state, self.target = "error" if self.state == "error" else real, None

        @invariant()
        def the_record_and_the_log_agree(self):
            machine, log = self.machine(), self.loop.run(store.log(self.id))
            assert (machine.state, bool(machine.task)) == (self.state, bool(self.target))
            assert [one.action for one in log] == self.log
            assert [one.state_after for one in log[:-1]] == [one.state_before for one in log[1:]]
            assert bool(log[-1].ended_at_us) != bool(self.target)

        def teardown(self):
            self.loop.run(self.lifecycle.aclose())
            self.loop.close()

    quick = limits(max_examples=15, stateful_step_count=25, derandomize=True, deadline=None)
    explore(Walk, settings=quick)
    store.close()


@pytest.fixture
async def parts(stored_settings):
    store, driver = Store(replace(stored_settings, max_machines=3)), Gated()
    lifecycles = [Lifecycle(store, {"gated": driver}) for _ in range(8)]
    yield store, driver, lifecycles
    for lifecycle in lifecycles:
        await lifecycle.aclose()
    store.close()


async def test_of_racing_actions_one_wins_and_racing_creations_keep_the_quota(parts):
    store, driver, lifecycles = parts
    made = await asyncio.gather(*map(created, lifecycles), return_exceptions=True)
    assert (
        sorted(type(one).__name__ for one in made)
        == [LimitExceededError.__name__] * 5 + ["str"] * 3
    )
    for _ in range(3):
        driver.verdicts.put_nowait(True)
    id, maker = next(
        pair for pair in zip(made, lifecycles, strict=True) if isinstance(pair[0], str)
    )
    machine = await maker.settled(id, None)
    racing = [
        one.act(machine, action, CALLER)
        for one, action in zip(lifecycles, ["stop", "pause", "suspend", "reboot"] * 2, strict=True)
    ]
    results = await asyncio.gather(*racing, return_exceptions=True)
    assert results.count(None) == 1
    assert all("came first" in str(one) for one in results if one)
    assert len(await store.log(id)) == 2


async def test_a_delete_that_a_crash_cut_short_is_done_again(parts):
    store, driver, (before, after, *_) = parts
    id = await created(before)
    await before.act(await store.get(id), "delete", CALLER)
    await before.aclose()
    await after.reconcile(await store.get(id))
    driver.verdicts.put_nowait(True)
    assert (await after.settled(id, 60)).state == State.DELETED


@pytest.mark.parametrize("stored_settings", ["sqlite"], indirect=True)
async def test_a_driver_says_what_it_supports(parts):
    _, driver, (lifecycle, *_) = parts
    driver.actions = {"stop", "delete"}
    driver.verdicts.put_nowait(True)
    machine = await lifecycle.settled(await created(lifecycle), None)
    with pytest.raises(PreconditionError, match=r"driver can't pause.*from there: stop, delete$"):
        await lifecycle.act(machine, "pause", CALLER)


async def test_idle_machines_expire_but_not_under_a_command(machines, home, monkeypatch):
    async def expires(id, state):
        async def is_there():
            machine = await machines.get_machine(id=id)
            return machine.state == state and machine

        assert "idle" in (await eventually(is_there)).actions[-1].note

    monkeypatch.setattr(keeper, "_ROUND_SECONDS", 0.02)
    monkeypatch.setattr(keeper, "_SHORTEST_ROUND_SECONDS", 0.02)
    kept = await machines.create_machine(name="kept", idle_seconds=60)
    command = "touch begun; until test -e done; do sleep 0.02; done"
    running = asyncio.create_task(machines.run_command(id="kept", argv=["sh", "-c", command]))
    await eventually((home / "machines" / kept.id / "begun").exists)
    gone = await machines.create_machine(name="gone", idle_seconds=60, delete_when_idle=True)

    monkeypatch.setattr(keeper, "now", lambda: now() + 61 * 10**6)
    await expires(gone.id, pb.STATE_DELETED)
    (home / "machines" / kept.id / "done").touch()
    ended = await running
    assert (ended.status, ended.exit_code) == (pb.COMMAND_STATUS_EXITED, 0)
    await expires(kept.id, pb.STATE_STOPPED)
