"""What users' writes may do to plans."""

import pytest

from ferrum.client import LimitExceededError, PermissionDeniedError
from ferrum.graph import Graph
from tests.services.graph.plans.support import do, statuses, steps

EVERYTHING = "MATCH (n) OPTIONAL MATCH (n)-[e]->() RETURN n, e"


@pytest.fixture
def graph():
    with Graph() as graph:
        yield graph


@pytest.fixture
def id(graph):
    id = graph.plans.create("Ship", steps(a="", b="a", c="b"))
    do(graph.plans, id, "a", tools=["sh"])
    return id


@pytest.mark.parametrize(
    "query",
    [
        "MATCH (s:Step) SET s.status = 'done'",
        "MATCH (s:Step) SET s += {agent: 'me'}",
        "MATCH (s:Step {key: 'a'}) SET s.attempts = 1.0",
        "MATCH (s:Step) SET s = {mine: 1}",
        "MATCH (s:Step) REMOVE s.key",
        "MATCH (s:Step) REMOVE s:Step",
        "MATCH (s:Step) SET s:Tool",
        "MATCH (o:Outcome) SET o.success = false",
        "MATCH (g:Goal) SET g.text = 'Sink'",
        "MATCH (p:Plan) SET p.id = 'mine'",
        "MATCH (t:Tool) SET t.name = 'rm'",
        "MATCH (n) DETACH DELETE n",
        "MATCH ()-[e:DEPENDS_ON]->() DELETE e",
        "MATCH (p:Plan) CREATE (p)-[:HAS_STEP]->(:Step)",
        "MATCH (s:Step) CREATE (:Step)-[:DEPENDS_ON]->(s)",
    ],
)
def test_a_write_cant_change_what_plans_own(graph, id, query):
    before = graph.query(EVERYTHING).rows
    with pytest.raises(PermissionDeniedError, match="a query can't"):
        graph.write(f"CREATE (:Note) WITH 1 AS one {query}")
    assert graph.query(EVERYTHING).rows == before


def test_annotations_outlast_the_plans_own_changes(graph, id):
    graph.write("MATCH (s:Step {key: 'b'}) SET s.cost = 3 CREATE (s)-[:TOUCHES]->(:File)")
    graph.write("MATCH ()-[e:DEPENDS_ON]->() SET e.why = 'order'")
    do(graph.plans, id, "b")
    graph.plans.amend(id, retitle={"c": "Last"})
    query = "MATCH (:File)<--(s)<-[e:DEPENDS_ON]-(t) RETURN [s.cost, s.status, e.why, t.title] AS x"
    assert graph.query(query).rows == [{"x": [3, "done", "order", "Last"]}]


@pytest.mark.parametrize("filling", [{"text": "x" * 1_048_400}, {f"p{n}": n for n in range(995)}])
def test_annotations_cant_leave_a_step_without_room_for_its_claim(graph, id, filling):
    with pytest.raises(LimitExceededError, match="a plan's Step may have"):
        graph.update_node(graph.find("Step", key="b")[0], **filling)


def test_users_own_nodes_with_the_same_labels_are_plain(graph, id):
    graph.write(
        "CREATE (:Step {key: 'z', status: 'ready', plan_id: $id})-[:USED]->(:Tool {name: 'cc'})",
        {"id": id},
    )
    do(graph.plans, id, "b", tools=["cc"])
    assert statuses(graph.plans, id) == {"a": "done", "b": "done", "c": "ready"}
    assert graph.write("MATCH (s {key: 'z'})-->(t) DETACH DELETE s, t").changes
    assert [tool.managed for tool in graph.find("Tool", name="cc")] == [True]


def test_no_query_reads_a_token_or_a_secret(graph):
    id = graph.plans.create("Ship", steps(a=""), secret="sesame")
    token = graph.plans.claim(id, "ann", secret="sesame").token
    seen = str(graph.query(EVERYTHING).rows)
    assert ("ann" in seen, token in seen, "sesame" in seen) == (True, False, False)
