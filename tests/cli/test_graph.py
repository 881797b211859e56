import codecs
import json
import re
from contextlib import closing

import pytest

from ferrum.graph import Graph, NewStep
from ferrum.services.graph.storage import Store

UNRULY = 'a"]; click n1 \x1b[31m\x9b[bold]<b>$$ _i_`%% direction TB\nb'


@pytest.fixture
def graph(settings):
    """The graph that the commands see."""
    with closing(Store.open(settings)) as store:
        yield Graph.over(store, "default")


@pytest.fixture
def plan(graph):
    after = {"build": [], "test": ["build"], "docs": ["build"], "ship": ["docs", "test"]}
    id = graph.plans.create("Release", [NewStep(key, key.title(), after[key]) for key in after])
    graph.plans.finish(graph.plans.claim(id, "ann", key="build").token, True, tools=["make"])
    graph.plans.finish(graph.plans.claim(id, "bo", key="test").token, False, summary="2 fail")
    graph.plans.claim(id, "cy", key="docs")
    return id


def test_a_query_writes_only_when_told_to_and_prints_a_table(cli):
    create = ("graph", "query", "UNWIND $all AS v CREATE (:A {v: v})", "-p", 'all=["日本", 1.0]')
    assert "CREATE" in cli(*create, code=2).stderr
    assert "nodes created: 2" in cli(*create, "--write", "-g", "mine").stdout.lower()
    read = ("graph", "query", "MATCH (a:A) RETURN a.v AS value, null AS z", "-g", "mine")
    assert cli(*read).stdout == "value  z\n-----  ----\n日本   null\n1.0    null\n(2 rows)\n"
    assert "left out" in cli(*read, "--limit", 1).stderr
    assert json.loads(cli(*read, "--json").stdout)["rows"][1] == {"value": 1.0, "z": None}


@pytest.mark.parametrize(
    ("pair", "words"), [("x", "NAME=JSON"), ("x=word", "needs quotes"), (f"x={2**63}", "x")]
)
def test_a_bad_parameter_is_a_wrong_call(cli, pair, words):
    done = cli("graph", "query", "RETURN $x", "-p", pair, "--json", code=2)
    assert words in json.loads(done.stdout)["error"]


@pytest.mark.parametrize(
    ("mark", "encoding"), [(codecs.BOM_UTF8, "utf-8"), (b"", "utf-16"), (b"", "cp1252")]
)
def test_a_query_on_standard_input_may_be_saved_in_any_way(cli, mark, encoding):
    saved = mark + "// first\r\nRETURN 'é' AS e\r\n".encode(encoding)
    assert cli("graph", "query", "-", input=saved).stdout.splitlines()[2] == "é"


def test_a_plan_is_a_tree_of_who_holds_and_what_blocks(cli, plan):
    assert re.sub(
        r"until [\d-]+ \d\d:\d\d", "until T", cli("graph", "show", plan).stdout
    ).splitlines() == [
        "Release",
        f"{plan} in default: open; 1 blocked, 1 claimed, 1 done, 1 failed",
        "└─ build [done, ann] Build",
        "   ├─ test [failed, bo] Test (after build; 2 fail)",
        "   └─ docs [claimed by cy until T] Docs (after build)",
        "      └─ ship [blocked by test] Ship (after test, docs)",
    ]
    overview = cli("graph", "show").stdout
    assert re.search(rf"{plan}  open .* Release\n", overview)
    assert re.search(r"\nStep +4 ", overview)


def test_a_chain_longer_than_a_page_is_shown_and_exported_whole(cli, graph):
    steps = [NewStep(f"s{n}", "Work", [f"s{n - 1}"] if n else []) for n in range(1100)]
    lines = cli("graph", "show", graph.plans.create("Long", steps)).stdout.splitlines()
    assert len(lines) == 1102
    assert max(map(len, lines)) < 100
    exported = json.loads(cli("graph", "export").stdout)
    assert (len(exported["nodes"]), len(exported["edges"])) == (1102, 2200)


def test_the_export_of_a_plan_has_that_plan_alone(cli, graph, plan, workspace):
    graph.plans.create("Release", [NewStep("other", "Other")])
    graph.add_edge(graph.find("Step", key="ship")[0], "NOTED_IN", graph.add_node("Note"))
    cli("graph", "export", plan, "--output", "plan.json")
    exported = json.loads((workspace / "plan.json").read_text())
    labels = sorted(node["labels"][0] for node in exported["nodes"])
    assert labels == ["Goal", *["Outcome"] * 2, "Plan", *["Step"] * 4, "Tool"]
    ends = {edge[end] for edge in exported["edges"] for end in ("source", "target")}
    assert (len(exported["edges"]), ends) == (12, {node["id"] for node in exported["nodes"]})
    cli("graph", "export", "plan-none", "--output", "plan.json", code=2)
    assert json.loads((workspace / "plan.json").read_text()) == exported
    assert json.loads(cli("graph", "export", plan, "--json").stdout) == exported
    assert json.loads(cli("graph", "export", "-g", "empty").stdout) == {"nodes": [], "edges": []}


def test_users_text_stays_text(cli, graph):
    plan = graph.plans.create(UNRULY, [NewStep("k", UNRULY)])
    node = graph.add_node(UNRULY, **{"name": UNRULY, UNRULY: 1})
    graph.add_edge(node, UNRULY, node)
    for command in (["show"], ["show", plan], ["export"], ["query", "MATCH (n) RETURN n, n.name"]):
        printed = cli("graph", *command).stdout
        assert "[bold]<b>" in printed
        assert not re.search("[\x1b\x9b]|TB\nb", printed)
    head, *lines = cli("graph", "export", "--format", "mermaid").stdout.splitlines()
    text = r'"(?:(?!direction )[A-Za-z0-9 ,-]|(?<=[A-Z])_(?=[A-Z])|#\d+;|<br>)+"'
    assert (head, len(lines)) == ("flowchart LR", 7)
    assert all(re.fullmatch(rf"  n\d+(\[{text}\]| -->\|{text}\| n\d+)", line) for line in lines)
