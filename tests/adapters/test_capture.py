import json
from contextlib import asynccontextmanager

import httpx2
import pytest
from agents import Agent, OpenAIResponsesModel, Runner, function_tool
from agents.tracing.provider import DefaultTraceProvider
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import interrupt
from langsmith import tracing_context
from openai import AsyncOpenAI

from ferrum.adapters import langgraph_capture, openai_agents_capture, openai_agents_tools
from ferrum.client import Ferrum, connect_sync, to_json

TASK = "Fix it with API_KEY=abcd1234"
COMMANDS = ["boom", "pytest"]


def shell(command: str) -> str:
    """Run a command."""
    if command == "boom":
        raise RuntimeError("no such command")
    return f"exit 0\n{'.' * 30_000} 1 passed"


def asking(command: str) -> str:
    """Run a command, if a person agrees."""
    return interrupt(command)


def graph(*, survives, run=shell):
    used = {"input_tokens": 100, "output_tokens": 5, "total_tokens": 105}
    calls = [[{"name": "shell", "args": {"command": one}, "id": one}] for one in COMMANDS]
    replies = [AIMessage("Done.", tool_calls=one, usage_metadata=used) for one in [*calls, []]]
    model = GenericFakeChatModel(messages=iter(replies))
    made = StateGraph(MessagesState)
    made.add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
    made.add_node("tools", ToolNode([tool("shell")(run)], handle_tool_errors=survives))
    made.add_edge(START, "model")
    made.add_conditional_edges("model", tools_condition)
    made.add_edge("tools", "model")
    return made.compile()


@asynccontextmanager
async def openai_model():
    """The SDK's own model for the Responses API, whose requests stay in this process."""
    arguments = {one: json.dumps({"command": one}) for one in COMMANDS}
    outputs = [
        {"type": "function_call", "name": "shell", "call_id": one, "arguments": text}
        for one, text in arguments.items()
    ]
    words = [{"type": "output_text", "text": "Done.", "annotations": []}]
    outputs.append({"type": "message", "id": "m", "role": "assistant", "content": words})
    usage = {"input_tokens": 100, "output_tokens": 5, "total_tokens": 105}

    def reply(request):
        output = [outputs.pop(0) | {"status": "completed"}]
        return httpx2.Response(
            200, json={"id": "r", "model": "m", "output": output, "usage": usage}
        )

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(reply))
    async with AsyncOpenAI(api_key="-", base_url="http://127.0.0.1", http_client=http) as client:
        yield OpenAIResponsesModel("m", client)


@pytest.fixture
def provider():
    """With no processor, so that nothing is sent to OpenAI."""
    with pytest.MonkeyPatch.context() as patch, tracing_context(enabled=False):
        patch.setattr("agents.tracing.setup.GLOBAL_TRACE_PROVIDER", made := DefaultTraceProvider())
        made.set_disabled(False)
        yield made


def stored(ferrum, namespace):
    (listed,) = ferrum.memory.list_episodes(namespace=namespace).episodes
    return to_json(ferrum.memory.get_episode(id=listed.id, namespace=namespace))


async def test_the_runs_of_both_frameworks_become_episodes(workspace, environ, provider, caplog):
    def capturing(namespace):
        return {"callbacks": [langgraph_capture(ferrum, namespace=namespace)]}

    with connect_sync([workspace], environ) as ferrum:
        graph(survives=True).invoke({"messages": TASK}, capturing("sync"))
        await graph(survives=True).ainvoke({"messages": TASK}, capturing("async"))
        provider.register_processor(openai_agents_capture(ferrum, namespace="sdk"))
        async with openai_model() as model:
            await Runner.run(Agent("fixer", model=model, tools=[function_tool(shell)]), TASK)
        for namespace in ("sync", "async", "sdk"):
            found = stored(ferrum, namespace)
            episode, (first, second) = found["episode"], found["tool_calls"]
            assert (episode["task"], found["prompts"]) == ("Fix it with API_KEY=[secret]", [])
            assert (episode["outcome"], episode["answer"]) == ("passed", "Done.")
            assert (episode["usage"]["prompt_tokens"], episode["usage"]["output_tokens"]) == (
                300,
                15,
            )
            assert (first["command"], first["failed"]) == ("boom", True)
            assert second["result"].endswith("1 passed")

        with pytest.raises(RuntimeError, match="no such command"):
            graph(survives=False).invoke({"messages": TASK}, capturing("broken"))
        assert "no such command" in stored(ferrum, "broken")["tool_calls"][0]["result"]
        graph(survives=True, run=asking).invoke({"messages": TASK}, capturing("waits"))
        assert stored(ferrum, "waits")["tool_calls"] == []

        provider.set_processors([openai_agents_capture(ferrum, namespace="own")])
        (refusing,) = openai_agents_tools(ferrum, "read_file")
        refusing.name = "shell"
        async with openai_model() as model:
            await Runner.run(Agent("fixer", model=model, tools=[refusing]), TASK)
        call, _ = stored(ferrum, "own")["tool_calls"]
        assert (call["failed"], "unknown argument" in call["result"]) == (True, True)

        state = graph(survives=True).invoke({"messages": TASK}, capturing(" no namespace"))
        assert state["messages"][-1].text == "Done."
        assert "Ferrum didn't store the run: the namespace" in caplog.text


def test_an_async_client_is_told_the_remedy(context):
    with pytest.raises(TypeError, match="connect_sync"):
        langgraph_capture(Ferrum(None, context))
