"""Plans, on both databases."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from sqlalchemy import Connection, func, select

from ferrum.client import (
    InvalidArgumentError,
    LimitExceededError,
    NotFoundError,
    PreconditionError,
)
from ferrum.graph import Graph, NewStep
from ferrum.services.graph.storage.session import WritingSession
from tests.services.graph.plans.support import do, statuses, steps


def chain(size):
    return [NewStep(str(n), "Do", [str(n - 1)] if n else []) for n in range(size)]


def test_steps_are_claimed_in_order_and_an_empty_claim_says_why(plans):
    id = plans.create("Ship", steps(c="ab", a="", b=""))
    first, second = plans.claim(id, "ann"), plans.claim(id, "bob")
    assert (first.key, first.title, second.key) == ("a", "Do a", "b")
    none = plans.claim(id, "cy")
    assert (bool(none), none.reason) == (False, "waiting")
    assert "'a', 'b'" in none.note
    assert plans.claim(id, "cy", key="a").note == "step 'a' is claimed by 'ann'"
    assert plans.finish(first.token, True).ready == ()
    assert plans.finish(second.token, True).ready == ("c",)
    assert do(plans, id, "c").counts == {"done": 3}
    assert (plans.claim(id, "cy").reason, plans.get(id).status) == ("done", "done")


def test_threads_never_claim_the_same_step(plans):
    id = plans.create("Ship", [NewStep(str(n), "Do") for n in range(20)])
    with ThreadPoolExecutor(8) as threads:
        claims = list(threads.map(lambda n: plans.claim(id, f"agent {n}"), range(30)))
    assert sorted(int(claim.key) for claim in claims if claim) == list(range(20))


def test_a_dead_agents_step_comes_back_and_its_late_calls_are_refused(plans, clock):
    id = plans.create("Ship", steps(a="", b=""))
    dead = plans.claim(id, "ann", lease_seconds=0.5)
    clock.now += 0.25
    assert plans.renew(dead.token).lease_expires_at.timestamp() == clock.now + 0.5
    clock.now += 0.5
    assert [step.key for step in plans.ready(id).steps] == ["a", "b"]
    with pytest.raises(PreconditionError, match="lease has expired"):
        plans.finish(dead.token, True)
    heir = plans.claim(id, "bob")
    assert (heir.key, heir.fence, dead.fence) == ("a", 2, 1)
    for late in (lambda: plans.finish(dead.token, True), lambda: plans.renew(dead.token)):
        with pytest.raises(PreconditionError, match="claimed again, by 'bob'"):
            late()
    assert plans.finish(heir.token, True).counts == {"ready": 1, "done": 1}


def test_retried_calls_change_nothing(plans, graph):
    id = plans.create("Ship", steps(a="", b="a", c=""), request_id="r")
    assert plans.create("Ship", steps(a="", b="a", c=""), request_id="r") == id
    with pytest.raises(InvalidArgumentError, match="other arguments"):
        plans.create("Sink", steps(a=""), request_id="r")
    claim = plans.claim(id, "ann", request_id="r")
    assert plans.claim(id, "ann", request_id="r") == claim
    assert plans.claim(id, "bob", request_id="r").key == "c"
    assert plans.finish(claim.token, True) == plans.finish(claim.token, True)
    with pytest.raises(PreconditionError, match="outcome stands"):
        plans.finish(claim.token, False)
    assert plans.claim(id, "ann", request_id="r").token == claim.token
    for _ in range(2):
        plans.amend(id, add=steps(d=""), request_id="r")
    assert statuses(plans, id) == {"a": "done", "b": "ready", "c": "claimed", "d": "ready"}
    assert (len(graph.find("Plan")), len(graph.find("Outcome"))) == (1, 1)


def test_a_failure_blocks_all_behind_it_until_it_is_retried(plans, graph):
    id = plans.create("Ship", steps(a="", b="a", c="b", d=""))
    assert do(plans, id, "a", False, summary="no disk", tools=["sh"]).blocked == ("b", "c")
    ready = plans.ready(id)
    assert (ready.failed, ready.blocked) == (("a",), ("b", "c"))
    do(plans, id, "d", tools=["sh"])
    none = plans.claim(id, "bob")
    assert (none.reason, none.note) == ("blocked", ready.note)
    assert "failed: 'a'; blocked: 'b', 'c'" in none.note
    assert [step.blocked_by for step in plans.get(id).steps] == ["", "a", "a", ""]
    assert len(graph.find("Step", status="blocked", blocked_by="a")) == 2
    assert graph.find("Plan")[0].properties["status"] == "failed"

    assert plans.amend(id, retry=["a"]).counts == {"waiting": 2, "ready": 1, "done": 1}
    do(plans, id, "a", tools=["sh", "grep"])
    (a,) = graph.find("Step", key="a")
    assert [n.properties["success"] for n in graph.neighbours(a, "RESULTED_IN")] == [False, True]
    assert [n.properties["name"] for n in graph.neighbours(a, "USED")] == ["sh", "grep"]
    assert len(graph.find("Tool")) == 2


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"add_dependencies": {"c": ["d"]}}, InvalidArgumentError, "'c' after 'd' after 'c'"),
        ({"add_dependencies": {"a": ["c"]}}, PreconditionError, "'a' is done"),
        ({"add_dependencies": {"b": ["c"]}}, PreconditionError, "'b' is claimed"),
        ({"remove_dependencies": {"d": ["a"]}}, InvalidArgumentError, "doesn't depend on 'a'"),
        ({"retitle": {"a": "Other"}}, PreconditionError, "add a new step"),
        ({"cancel": ["a"]}, PreconditionError, "'a' is done"),
        ({"retry": ["a"]}, PreconditionError, "only a failed or cancelled"),
        ({"remove": ["b"]}, PreconditionError, "stays on record"),
        ({"remove": ["cc"]}, InvalidArgumentError, "did you mean 'c'"),
        ({"add": steps(a="")}, InvalidArgumentError, "two steps have the key 'a'"),
    ],
)
def test_a_refused_amendment_changes_nothing(change, error, words):
    with Graph() as graph:
        plans = graph.plans
        id = plans.create("Ship", steps(a="", b="a", c="", d="c"))
        do(plans, id, "a")
        plans.claim(id, "ann", key="b")
        before = plans.get(id)
        with pytest.raises(error, match=words):
            plans.amend(id, **{"add": steps(e="")} | change)
        assert plans.get(id) == before


def test_cancelling_a_step_ends_its_claim(plans):
    id = plans.create("Ship", steps(a="", b="a"))
    claim = plans.claim(id, "ann")
    assert plans.amend(id, cancel=["a"]).counts == {"blocked": 1, "cancelled": 1}
    with pytest.raises(PreconditionError, match="was cancelled"):
        plans.finish(claim.token, True)


def test_recall_gives_similar_goals_with_their_outcomes_and_no_others(plans, store):
    users = plans.create("Migrate the users database to PostgreSQL", steps(a="", b="a"))
    do(plans, users, "a", False, summary="the dump was too large")
    for goal in ("Add a dark theme to the settings page", "Add tests", "Fix it", "修复登录页面"):
        plans.create(goal, steps(a=""))
    Graph.over(store, "elsewhere").plans.create("Migrate the database", steps(a=""))
    billing = plans.create("Migrate the billing database", steps(a=""))

    def goals(goal):
        return [found.plan.goal for found in plans.recall(goal)]

    best, next_best = plans.recall("migrating our billing databases")
    assert (best.plan.id, best.score, next_best.plan.id) == (billing, 1, users)
    assert [(step.status, step.summary) for step in next_best.plan.steps] == [
        ("failed", "the dump was too large"),
        ("blocked", ""),
    ]
    assert goals("Add retries to the HTTP client, and fix the logs") == goals("?") == []
    assert (goals("fix it"), goals("登录")) == (["Fix it"], ["修复登录页面"])


def test_deleting_a_plan_leaves_only_tools_and_what_users_made(plans, graph, store):
    kept, id = plans.create("Ship", steps(a="")), plans.create("Ship", steps(b="", c="b"))
    note = graph.add_node("Note")
    graph.add_edge(note, "ABOUT", graph.find("Step", key="b")[0])
    claim = plans.claim(id, "ann", request_id="r")
    with pytest.raises(PreconditionError, match="'ann' is working on step 'b'"):
        plans.delete(id)
    plans.finish(claim.token, True, tools=["sh"])
    plans.delete(id)
    assert [plan.id for plan in plans.list()] == [kept]
    assert [node.labels[0] for node in graph.find()] == ["Plan", "Goal", "Step", "Note", "Tool"]
    plans.delete(kept)
    assert (graph.schema().nodes, graph.schema().edges, plans.recall("Ship")) == (2, 0, [])
    with store.reading(graph.name) as view:
        for table in view.transaction.tables.values():
            if "plan_id" in table.c:
                rows = select(func.count()).where(table.c.plan_id == id)
                assert view.transaction.sql.scalar(rows) == 0, table.name


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda p: p.create("G", steps(a="a")), InvalidArgumentError, "'a' after 'a'"),
        (lambda p: p.create("G", steps(a="z")), InvalidArgumentError, "'a' comes after 'z'"),
        (lambda p: p.create("G", steps(a="") * 2), InvalidArgumentError, "the key 'a'"),
        (lambda p: p.create("G", []), InvalidArgumentError, "at least one step"),
        (lambda p: p.create(" ", steps(a="")), InvalidArgumentError, "`goal` is blank"),
        (lambda p: p.create("G" * 4001, steps(a="")), LimitExceededError, "limit is 4,000"),
        (lambda p: p.create("G", [{"key": "a"}]), InvalidArgumentError, "`title`"),
        (lambda p: p.create("G", [NewStep("a\0", "T")]), InvalidArgumentError, "NUL"),
        (lambda p: p.create("G", [NewStep("a", "T", "bc")]), InvalidArgumentError, "be a list"),
        (lambda p: p.claim("x", "ann", lease_seconds=1e999), InvalidArgumentError, "at most"),
        (lambda p: p.claim("x", "ann"), NotFoundError, "no plan 'x'"),
        (lambda p: p.finish("x", "false"), InvalidArgumentError, "True or False"),
        (lambda p: p.renew("x"), NotFoundError, "no claim"),
        (lambda p: p.amend("x", retitle=["a"]), InvalidArgumentError, "mapping"),
        (lambda p: p.list(limit=0), InvalidArgumentError, "`limit`"),
    ],
)
def test_bad_arguments_are_named(call, error, words):
    with Graph() as graph:
        with pytest.raises(error, match=words):
            call(graph.plans)
        assert graph.find() == []


def test_a_chain_deeper_than_pythons_stack_is_checked_blocked_and_freed():
    chain = [{"key": str(n), "title": "Do", "after": [str(n - 1)]} for n in range(1, 1500)]
    with Graph() as graph:
        with pytest.raises(InvalidArgumentError, match=r"cycle: .* after 1,480 more after"):
            graph.plans.create("Ship", [NewStep("0", "Do", ["1499"]), *chain])
        id = graph.plans.create("Ship", [*chain, NewStep("0", "Do")])
        failure = do(graph.plans, id, "0", False)
        assert (len(failure.blocked), failure.counts["blocked"]) == (100, 1499)
        assert graph.plans.amend(id, retry=["0"]).counts == {"waiting": 1499, "ready": 1}


def test_no_call_on_a_small_plan_reads_the_rest_of_the_graph():
    def instructions(size):
        with Graph() as graph:
            plans = graph.plans
            other = plans.create("Other", chain(size))
            link, counted = graph._store.pool.take(), []
            link.driver.set_progress_handler(lambda: counted.append(1), 1)
            graph._store.pool.give(link)
            id = plans.create("Ship", chain(10))
            do(plans, id, "0", False)
            plans.amend(id, retry=["0"], remove_dependencies={"2": ["1"]})
            edge = graph.add_edge(graph.add_node("Mine"), "SEES", graph.find(id=other)[0])
            graph.update_edge(edge, seen=True)
            graph.write("MATCH (n:Mine) DETACH DELETE n")
            plans.delete(id)
            return len(counted)

    assert instructions(800) < 1.1 * instructions(80)


def test_a_large_plan_is_made_blocked_and_freed_in_few_round_trips(graph, plans, monkeypatch):
    trips = []

    def counting(call):
        return lambda *given: trips.append(1) or call(*given)

    def run(session, statement, rows, call=WritingSession.run):
        trips.extend([1] * (session._batch is None))
        call(session, statement, rows)

    monkeypatch.setattr(WritingSession, "run", run)
    monkeypatch.setattr(WritingSession, "rows", counting(WritingSession.rows))
    monkeypatch.setattr(Connection, "execute", counting(Connection.execute))
    id = plans.create("Ship", chain(200))
    assert do(plans, id, "0", False).counts == {"failed": 1, "blocked": 199}
    assert len(graph.find("Step", blocked_by="0")) == 199
    plans.amend(id, retry=["0"])

    assert len(trips) < 150
    assert len(graph.find("Step", status="waiting")) == 199


def test_a_claim_takes_as_many_of_sqlites_instructions_in_a_plan_of_any_size():
    def instructions(size):
        with Graph() as graph:
            id = graph.plans.create("Ship", [NewStep(str(n), "Do") for n in range(size)])
            for _ in range(size // 4):
                graph.plans.claim(id, "ann")
            link, counted = graph._store.pool.take(), []
            link.driver.set_progress_handler(lambda: counted.append(1), 1)
            graph._store.pool.give(link)
            graph.plans.finish(graph.plans.claim(id, "ann").token, True)
            return len(counted)

    assert instructions(800) < 1.1 * instructions(8)


def test_the_manuals_examples_work_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[4] / "docs/plans.md").read_text(encoding="utf-8")
    program, query = re.findall(r"```(?:python|cypher)\n(.*?)```", page, re.DOTALL)
    exec(program, {})
    with Graph("work.graph") as graph:
        do(graph.plans, graph.plans.create("Ship", steps(a="")), "a", False, tools=["psql"])
        assert graph.query(query).rows == [{"tool": "psql", "failures": 1}]
