import json
import subprocess
import sys

import pytest
from agents import Agent, RunConfig, Runner
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langsmith import tracing_context

from ferrum.adapters import langgraph_tools, openai_agents_tools
from ferrum.adapters.tools import Tool, choose
from ferrum.api.inference.v1.inference_pb2 import PullModelResponse
from ferrum.client import CallContext, Ferrum, InvalidArgumentError, connect_sync
from ferrum.host.catalogue import Catalogue

# Each call, and what the model must be told.
CALLS = [
    ("read_file", {"path": "note.txt"}, '"content":"héllo'),
    ("read_file", {"path": "missing.txt"}, "Error: missing.txt"),
    ("read_file", {"path": "note.txt", "config": 1}, 'Error: unknown argument "config"'),
    ("list_dir", {}, "note.txt"),
]
WITHOUT_FRAMEWORKS = """
import sys
import ferrum.adapters

print([*{"agents", "langchain_core", "langgraph", "openai", "torch"} & {*sys.modules}])
sys.modules.update(agents=None, langchain_core=None, torch=None)
for adapter in ("langgraph_tools", "openai_agents_tools", "turboquant_cache"):
    try:
        getattr(ferrum.adapters, adapter)(None)
    except ImportError as error:
        print(error)
"""


@pytest.fixture(autouse=True)
def _note_and_no_tracing(workspace):
    (workspace / "note.txt").write_text("héllo\n")
    with tracing_context(enabled=False):
        yield


@pytest.fixture
def client(dispatcher, context):
    return Ferrum(dispatcher, context)


def scripted_graph(tools):
    calls = [{"name": call[0], "args": call[1], "id": str(n)} for n, call in enumerate(CALLS)]
    model = GenericFakeChatModel(messages=iter([AIMessage("", tool_calls=calls), "done"]))
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
    graph.add_node("tools", ToolNode(tools))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    return graph.compile()


def check_graph(state):
    _, _, *results, answer = state["messages"]
    assert answer.content == "done"
    for result, (_, _, expected) in zip(results, CALLS, strict=True):
        assert expected in result.content
        assert result.status == ("error" if expected.startswith("Error") else "success")


async def check_agent(tools):
    calls = [*CALLS, ("grep", "{oops", "Error: the arguments are not"), ("grep", "[]", "object")]
    first = [function_call(*call[:2], call_id=str(n)) for n, call in enumerate(calls)]
    model = ScriptedModel([first, [assistant_message("done")]])
    agent = Agent("reader", model=model, tools=tools)
    run = await Runner.run(agent, "Read.", run_config=RunConfig(tracing_disabled=True))
    assert run.final_output == "done"
    told = [item for item in model.last_call.input if item.get("type") == "function_call_output"]
    for item, (_, _, expected) in zip(told, calls, strict=True):
        assert expected in item["output"]


async def test_results_and_errors_reach_a_langgraph_model(client):
    graph = scripted_graph(langgraph_tools(client))
    check_graph(await graph.ainvoke({"messages": "Read."}))


async def test_results_and_errors_reach_an_agents_sdk_model(client):
    await check_agent(openai_agents_tools(client))


async def test_a_sync_client_serves_sync_and_async_runs(workspace, environ):
    with connect_sync([workspace], environ) as ferrum:
        tools = langgraph_tools(ferrum)
        check_graph(scripted_graph(tools).invoke({"messages": "Read."}))
        check_graph(await scripted_graph(tools).ainvoke({"messages": "Read."}))
        await check_agent(openai_agents_tools(ferrum))


async def test_an_async_client_in_a_sync_run_is_told_the_remedy(client):
    (tool,) = langgraph_tools(client, "list_dir")
    with pytest.raises(TypeError, match="connect_sync"):
        tool.invoke({})


async def test_a_model_is_shown_what_mcp_lists(client):
    listed = {
        name: (tool.definition["description"], tool.definition["inputSchema"]["properties"])
        for name, tool in Catalogue.everyday().tools.items()
    }
    functions = [convert_to_openai_tool(tool)["function"] for tool in langgraph_tools(client)]
    assert listed == {
        f["name"]: (f["description"], f["parameters"]["properties"]) for f in functions
    }
    assert listed == {
        tool.name: (tool.description, tool.params_json_schema["properties"])
        for tool in openai_agents_tools(client)
    }


def test_tools_are_chosen_by_server_or_by_name():
    chosen = sorted(tool.name for tool in choose(["runner", "grep", "get_job"]))
    assert chosen == sorted([*Catalogue.of(["runner"]).tools, "grep"])
    with pytest.raises(InvalidArgumentError, match="did you mean coding"):
        choose(["codng"])


async def test_a_streams_last_message_is_the_result():
    class Channel:
        async def stream(self, method, request, context):
            for done in (1, 2):
                yield PullModelResponse(done_bytes=done)

    tool = Tool("inference", "PullModel", False, "pull", "", {})
    assert json.loads(await tool.call(Ferrum(Channel(), CallContext()), {}))["done_bytes"] == 2


def test_no_framework_is_loaded_and_a_missing_one_names_its_extra():
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_FRAMEWORKS], text=True)
    loaded, langgraph, agents, transformers = output.splitlines()
    assert loaded == "[]"
    assert langgraph.endswith("pip install '.[langgraph]'")
    assert agents.endswith("pip install '.[openai-agents]'")
    assert transformers.endswith("pip install '.[transformers]'")
