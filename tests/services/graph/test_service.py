"""The graph server: on both channels and both databases, and through an MCP client."""

import json
from dataclasses import replace

import pytest
from mcp import Client, StdioServerParameters

from ferrum.api.graph.v1 import graph_pb2, plans_pb2
from ferrum.client import (
    DeadlineExceededError,
    Ferrum,
    InvalidArgumentError,
    LimitExceededError,
    NotFoundError,
    PermissionDeniedError,
    from_json,
    to_json,
)
from tests.support import FERRUM

STEPS = [{"key": "a", "title": "Dump"}, {"key": "b", "title": "Load", "after": ["a"]}]


def parameters(**values):
    return from_json({"parameters": values}, graph_pb2.QueryRequest).parameters


@pytest.fixture
def local(dispatcher, context):
    return Ferrum(dispatcher, context)


async def test_a_plan_is_worked_amended_recalled_and_deleted(stored_settings, settings, ferrum):
    assert settings == stored_settings  # which chose the database, by coming first
    graph = ferrum.graph
    id = (await graph.create_plan(goal="Move the database", steps=STEPS, graph="ops")).plan_id
    assert [step.key for step in (await graph.list_ready_steps(plan_id=id)).steps] == ["a"]
    claim = await graph.claim_step(plan_id=id, agent="ann", lease_seconds=30.5)
    renewed = await graph.renew_claim(claim_token=claim.claim_token, lease_seconds=60)
    assert renewed.lease_expires_at.seconds >= claim.lease_expires_at.seconds + 29
    finished = await graph.finish_step(
        claim_token=claim.claim_token, success=False, summary="no disk", tools=["sh"]
    )
    assert (finished.blocked, finished.counts) == (["b"], {"failed": 1, "blocked": 1})
    none = await graph.claim_step(plan_id=id, agent="bob")
    assert (none.claimed, none.reason) == (False, plans_pb2.REASON_BLOCKED)
    (recalled,) = (await graph.recall_plans(goal="database move", graph="ops")).results
    assert (recalled.plan.steps[0].summary, recalled.plan.steps[0].tools) == ("no disk", ["sh"])

    await graph.amend_plan(
        plan_id=id,
        retry=["a"],
        add=[{"key": "c", "title": "Free some disk"}],
        add_dependencies=[{"key": "a", "after": ["c"]}],
        remove_dependencies=[{"key": "b", "after": ["a"]}],
        retitle=[{"key": "b", "title": "Warn"}],
    )
    first = await graph.get_plan(plan_id=id, limit=2)
    last = await graph.get_plan(plan_id=id, limit=2, page_token=first.next_page_token)
    assert [(step.title, step.after) for step in (*first.plan.steps, *last.plan.steps)] == [
        ("Dump", ["c"]),
        ("Warn", []),
        ("Free some disk", []),
    ]
    assert last.next_page_token == ""
    waits = "MATCH (s:Step)-[:DEPENDS_ON]->(t) RETURN s.status AS status, t.key AS on"
    found = await graph.query(query=waits, graph="ops")
    assert to_json(found)["rows"] == [{"status": "waiting", "on": "c"}]
    assert [plan.id for plan in (await graph.list_plans(graph="ops")).plans] == [id]
    await graph.delete_plan(plan_id=id)
    with pytest.raises(NotFoundError, match=id):
        await graph.get_plan(plan_id=id)


async def test_plans_are_listed_in_pages_newest_first(local):
    ids = [(await local.graph.create_plan(goal="Ship", steps=STEPS)).plan_id for _ in range(3)]
    first = await local.graph.list_plans(limit=2)

    async def rest():
        last = await local.graph.list_plans(limit=2, page_token=first.next_page_token)
        return [plan.id for plan in last.plans], last.next_page_token

    assert [plan.id for plan in first.plans] == ids[:0:-1]
    await local.graph.create_plan(goal="Made meanwhile", steps=STEPS)
    assert await rest() == (ids[:1], "")
    for plan in first.plans:
        await local.graph.delete_plan(plan_id=plan.id)
    assert await rest() == (ids[:1], "")
    with pytest.raises(InvalidArgumentError, match="page_token"):
        await local.graph.list_plans(page_token="-1")


async def test_a_step_removed_between_two_pages_hides_no_other(local):
    steps = [{"key": key, "title": key} for key in "abc"]
    id = (await local.graph.create_plan(goal="Ship", steps=steps)).plan_id
    first = await local.graph.get_plan(plan_id=id, limit=2)
    await local.graph.amend_plan(plan_id=id, remove=["a"])
    last = await local.graph.get_plan(plan_id=id, page_token=first.next_page_token)
    assert [step.key for step in (*first.plan.steps, *last.plan.steps)] == ["a", "b", "c"]


async def test_rows_are_valid_json_that_fits_a_message(ferrum):
    async def rows(query, **options):
        result = to_json(await ferrum.graph.query(query=query, **options))
        return result["rows"], result["truncated"]

    values = {"big": 2**63 - 1, "whole": 1.0, "none": None, "text": "\0é", "map": {"a": []}}
    assert await rows("RETURN $v AS v", parameters=parameters(v=values)) == ([{"v": values}], False)
    odd, _ = await rows("RETURN [0.0 / 0.0, 1.0 / 0.0, {x: -1.0 / 0.0}] AS odd")
    assert odd == [{"odd": ["NaN", "Infinity", {"x": "-Infinity"}]}]
    assert await rows("UNWIND [1, 2] AS n RETURN n", max_rows=1) == ([{"n": 1}], True)

    mebibyte = parameters(text="x" * 2**20)
    some, truncated = await rows("UNWIND range(1, 20) AS n RETURN $text", parameters=mebibyte)
    assert (len(some), truncated) == (15, True)
    with pytest.raises(LimitExceededError, match="first row alone"):
        await rows("RETURN [n IN range(1, 17) | $text]", parameters=mebibyte)

    def nested(depth):
        return "{a: " * depth + "1" + "}" * depth

    assert json.dumps(await rows(f"RETURN {nested(23)} AS a")).count("{") == 24
    with pytest.raises(LimitExceededError, match="nested"):
        await ferrum.graph.write(query=f"CREATE (:Lost) RETURN {nested(24)} AS a")
    assert await rows("MATCH (n) RETURN n") == ([], False)


async def test_a_runaway_query_stops_at_its_timeout(local):
    endless = "UNWIND range(1, 9999) AS a UNWIND range(1, 9999) AS b RETURN sum(a * b)"
    with pytest.raises(DeadlineExceededError):
        await local.graph.query(query=endless, timeout_seconds=0.05)


async def test_a_token_reaches_only_the_graphs_of_its_namespaces(local, context):
    id = (await local.graph.create_plan(goal="Ship", steps=STEPS)).plan_id
    token = (await local.graph.claim_step(plan_id=id, agent="ann")).claim_token
    team = local.using(replace(context, namespaces=frozenset({"team"}))).graph
    for call, arguments in [
        (team.query, {"query": "RETURN 1"}),
        (team.write, {"query": "CREATE ()", "graph": "other"}),
        (team.create_plan, {"goal": "Ship", "steps": STEPS}),
        (team.recall_plans, {"goal": "Ship"}),
        (team.list_plans, {}),
        (team.get_schema, {}),
    ]:
        with pytest.raises(PermissionDeniedError, match="`graph` to one of: team"):
            await call(**arguments)
    for call, arguments in [
        (team.get_plan, {"plan_id": id}),
        (team.list_ready_steps, {"plan_id": id}),
        (team.claim_step, {"plan_id": id, "agent": "bob"}),
        (team.amend_plan, {"plan_id": id, "cancel": ["a"]}),
        (team.delete_plan, {"plan_id": id}),
        (team.renew_claim, {"claim_token": token}),
        (team.finish_step, {"claim_token": token, "success": True}),
    ]:
        with pytest.raises(NotFoundError):
            await call(**arguments)
    own = (await team.create_plan(goal="Ship", steps=STEPS, graph="team")).plan_id
    assert (await team.claim_step(plan_id=own, agent="bob")).claimed
    schema = to_json(await team.get_schema(graph="team"))
    assert (schema["graphs"], schema["nodes"]) == (["team"], 4)
    assert schema["edge_types"][0]["connects"] == [["Step", "Step"]]


async def test_a_read_only_token_cant_write(local, context):
    id = (await local.graph.create_plan(goal="Ship", steps=STEPS)).plan_id
    reader = local.using(replace(context, read_only=True)).graph
    assert (await reader.list_ready_steps(plan_id=id)).steps
    with pytest.raises(PermissionDeniedError, match="read-only"):
        await reader.claim_step(plan_id=id, agent="ann")
    with pytest.raises(PermissionDeniedError, match="read-only"):
        await reader.write(query="CREATE ()")
    with pytest.raises(InvalidArgumentError, match="CREATE"):
        await reader.query(query="CREATE ()")


@pytest.mark.long
async def test_an_mcp_client_works_a_plan_with_the_everyday_tools(workspace, environ):
    command = StdioServerParameters(command=FERRUM, args=["mcp"], env=environ, cwd=workspace)
    async with Client(command) as client:

        async def call(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            assert not result.is_error, result.content[0].text
            assert json.loads(result.content[0].text) == result.structured_content
            return result.structured_content

        id = (await call("plan_create", goal="Move the database", steps=STEPS))["plan_id"]
        while (claim := await call("step_claim", plan_id=id, agent="ann"))["claimed"]:
            await call("step_renew", claim_token=claim["claim_token"])
            await call("step_finish", claim_token=claim["claim_token"], success=True)
        assert claim["reason"] == "done"
        written = await call("graph_write", query="MATCH (s:Step) SET s.cost = 0.0 / 0.0")
        assert sum(written["changes"].values()) == 2
        query = "MATCH (s:Step {key: $key})-->(o:Outcome) RETURN s.cost AS cost, o.success AS ok"
        found = await call("graph_query", query=query, parameters={"key": "b"})
        assert found["rows"] == [{"cost": "NaN", "ok": True}]
        refused = await client.call_tool("graph_write", {"query": "MATCH (s) DETACH DELETE s"})
        assert refused.is_error
        assert "plan_delete" in refused.content[0].text
