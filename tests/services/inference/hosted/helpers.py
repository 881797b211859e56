"""A hosted engine whose host is a mock."""

from contextlib import contextmanager

from ferrum.services.inference import hosted, names
from ferrum.services.inference.engine import Prompt, Tool, ToolCall, Turn
from tests.anthropic_mock import AnthropicMock
from tests.host_mock import in_turn
from tests.openai_mock import OpenAiMock

KEY = "key-of-the-caller"
PATH = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS = Tool("read", "Read a file.", PATH), Tool("list", "", {"type": "object"})
TOOL_TURNS = (
    Turn("user", "Look."),
    Turn("assistant", "", (ToolCall("a.1", "read", {"path": "é"}), ToolCall("b", "list", {}))),
    Turn("tool", "gone", tool_call_id="a.1", is_error=True),
    Turn("tool", "", tool_call_id="b"),
)


def prompt(**changes):
    return Prompt(**{"turns": (Turn("user", "twelve bytes"),), "max_tokens": 100, **changes})


@contextmanager
def hosting(name, *replies, key=KEY):
    """The engine, and the mock that gives it these replies in turn."""
    model = names.parse(name)
    is_anthropic = model.host == "anthropic"
    with (AnthropicMock if is_anthropic else OpenAiMock)(in_turn(*replies)) as mock:
        providers = {
            "OLLAMA_HOST": mock.url.removeprefix("http://"),
            f"{model.host.upper()}_BASE_URL": mock.url if is_anthropic else f"{mock.url}/v1",
            f"{model.host.upper()}_API_KEY": key,
        }
        yield hosted.connect(model, providers), mock


async def everything(engine, **changes):
    return [event async for event in engine.generate(prompt(**changes))]


async def reply(engine, **changes):
    return (await everything(engine, **changes))[-1]
