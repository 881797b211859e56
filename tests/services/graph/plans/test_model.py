"""Plans and their nodes, against a model that works every status out afresh."""

from collections import Counter
from dataclasses import dataclass, field

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from ferrum.client import InvalidArgumentError, PreconditionError
from ferrum.graph import Graph, NewStep, Plans
from ferrum.services.graph.storage import Store
from tests.services.graph.plans.support import Clock

picks = st.integers(0, 20)


@dataclass
class Step:
    after: set = field(default_factory=set)
    end: str = ""
    token: str = ""
    expiry: float = 0
    attempts: int = 0
    outcomes: int = 0


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.store, self.clock = Store.in_memory(), Clock()
        self.graph = Graph.over(self.store, "g")
        self.plans = Plans(self.store, "g", clock=self.clock)
        self.steps, self.claims, self.made = {}, [], 0

    def teardown(self):
        self.store.close()

    def key(self, pick):
        return list(self.steps)[pick % len(self.steps)]

    def below(self, key):
        return {k for other in self.steps[key].after for k in {other, *self.below(other)}}

    def status(self, key):
        step = self.steps[key]
        if step.end or step.expiry > self.clock.now:
            return step.end or "claimed"
        ends = {self.steps[other].end for other in self.below(key)}
        if ends & {"failed", "cancelled"}:
            return "blocked"
        return "waiting" if "" in ends else "ready"

    def new_step(self, after):
        after = {self.key(pick) for pick in after if self.steps}
        self.made += 1
        self.steps[key := f"s{self.made}"] = Step(after)
        return NewStep(key, "Do", sorted(after))

    def amended(self, allowed, **change):
        if allowed:
            self.plans.amend(self.id, **change)
        else:
            with pytest.raises((PreconditionError, InvalidArgumentError)):
                self.plans.amend(self.id, **change)
        return allowed

    @initialize(shape=st.lists(st.lists(picks, max_size=2), min_size=3, max_size=7))
    def create(self, shape):
        self.id = self.plans.create("Ship", [self.new_step(after) for after in shape])

    @rule(pick=st.none() | picks, success=st.none() | st.booleans())
    def claim(self, pick, success):
        keys = list(self.steps) if pick is None else [self.key(pick)]
        ready = [key for key in keys if self.status(key) == "ready"]
        claim = self.plans.claim(
            self.id, "ann", key="" if pick is None else keys[0], lease_seconds=2
        )
        if not ready:
            present = {self.status(key) for key in keys}
            stuck = present & {"failed", "blocked"} or (pick is not None and "cancelled" in present)
            waits = present & {"claimed", "waiting"}
            assert claim.reason == ("waiting" if waits else "blocked" if stuck else "done")
            return
        step = self.steps[ready[0]]
        step.token, step.expiry, step.attempts = claim.token, self.clock.now + 2, step.attempts + 1
        assert (claim.key, claim.fence) == (ready[0], step.attempts)
        self.claims.append(claim)
        if success is not None:
            self.report(-1, success)

    @precondition(lambda self: self.claims)
    @rule(pick=picks, success=st.none() | st.booleans())
    def report(self, pick, success):
        """Finish, or with None renew."""
        claim = self.claims[pick % len(self.claims)]
        step = self.steps[claim.key]

        def call():
            if success is None:
                return self.plans.renew(claim.token)
            return self.plans.finish(claim.token, success, summary=str(step.outcomes))

        if step.token != claim.token or self.status(claim.key) != "claimed":
            with pytest.raises(PreconditionError):
                call()
        elif success is None:
            call()
            step.expiry = self.clock.now + 2
        else:
            before, finished = {key: self.status(key) for key in self.steps}, call()
            step.end, step.expiry = "done" if success else "failed", 0
            step.outcomes += 1
            changed = [k for k in self.steps if k != claim.key and self.status(k) != before[k]]
            assert list(finished.ready if success else finished.blocked) == changed

    @rule(seconds=st.integers(1, 2))
    def wait(self, seconds):
        self.clock.now += seconds

    @rule(after=st.lists(picks, max_size=2))
    def add(self, after):
        self.amended(True, add=[self.new_step(after)])

    @rule(pick=picks, other=picks)
    def toggle_dependency(self, pick, other):
        key, other = self.key(pick), self.key(other)
        allowed = self.status(key) not in ("claimed", "done", "failed")
        if other in self.steps[key].after:
            done = self.amended(allowed, remove_dependencies={key: [other]})
        else:
            acyclic = key not in {other, *self.below(other)}
            done = self.amended(allowed and acyclic, add_dependencies={key: [other]})
        if done:
            self.steps[key].after ^= {other}

    @rule(pick=picks)
    def cancel(self, pick):
        step = self.steps[key := self.key(pick)]
        if self.amended(step.end in ("", "cancelled"), cancel=[key]):
            step.end, step.expiry = "cancelled", 0

    @rule(pick=picks)
    def retry(self, pick):
        step = self.steps[key := self.key(pick)]
        if self.amended(step.end in ("failed", "cancelled"), retry=[key]):
            step.end = ""

    @precondition(lambda self: len(self.steps) > 1)
    @rule(pick=picks)
    def remove(self, pick):
        if self.amended(not self.steps[key := self.key(pick)].attempts, remove=[key]):
            del self.steps[key]
            for step in self.steps.values():
                step.after.discard(key)

    @invariant()
    def the_plan_and_its_nodes_agree_with_the_model(self):
        plan, nodes = self.plans.get(self.id), self.graph.find("Step")
        assert plan.counts == Counter(map(self.status, self.steps))
        assert self.graph.find("Plan")[0].properties["status"] == plan.status
        for key, shown, node in zip(self.steps, plan.steps, nodes, strict=True):
            step = self.steps[key]
            assert (shown.key, shown.status, set(shown.after)) == (
                key,
                self.status(key),
                step.after,
            )
            if shown.status == "blocked":
                assert shown.blocked_by in self.below(key)
                assert self.steps[shown.blocked_by].end in ("failed", "cancelled")
            assert node.properties.get("blocked_by", "") == shown.blocked_by
            assert node.properties["attempts"] == step.attempts
            lapsed = 0 < step.expiry <= self.clock.now
            assert node.properties["status"] in (shown.status, lapsed and "claimed")
            far = self.graph.neighbours(node)
            assert {n.properties["key"] for n in far if "Step" in n.labels} == step.after
            assert sum("Outcome" in n.labels for n in far) == step.outcomes


TestPlans = Machine.TestCase
TestPlans.settings = settings(max_examples=20, stateful_step_count=30)
