import asyncio
from dataclasses import replace

import pytest

from ferrum.api.agent.v1.agent_pb2 import ENFORCEMENT_RESERVED, Executor
from ferrum.api.inference.v1.inference_pb2 import DescribeModelResponse
from ferrum.client import Ferrum
from ferrum.services.agent.executors.loop import LoopExecutor
from ferrum.services.agent.executors.model import Model
from ferrum.services.agent.executors.protocol import ExecutorError, Hindrance, PausedError
from tests.anthropic_mock import Failure, in_turn
from tests.openai_mock import OpenAiMock
from tests.services.agent.loop.helpers import MODEL


async def ask(model, assignment):
    return await model.at(assignment).ask("Hello", "asking", seed=0, system="Be brief.")


async def test_a_model_says_where_its_key_comes_from(hosted):
    assert LoopExecutor(hosted).about == Executor(
        name="loop", model=MODEL, login="ANTHROPIC_API_KEY", enforcement=ENFORCEMENT_RESERVED
    )


@pytest.mark.parametrize(
    ("failure", "hindrance"),
    [
        (Failure(429, "rate_limit_error", "Slow down"), Hindrance.RATE_LIMIT),
        (Failure(529, "overloaded_error", "Overloaded"), Hindrance.OUTAGE),
        (Failure(401, "authentication_error", "Bad key"), Hindrance.LOGIN),
        (Failure(400, "invalid_request_error", "Your credit balance is low"), Hindrance.LOGIN),
    ],
)
async def test_what_is_no_fault_of_the_task_pauses_it(hosted, assignment, host, failure, hindrance):
    host.reply = in_turn(failure)
    with pytest.raises(PausedError, match=failure.message) as raised:
        await ask(hosted, assignment)
    assert raised.value.hindrance is hindrance
    assert raised.value.lost_seconds > 0


async def test_a_pause_is_as_long_as_the_host_asks(hosted, assignment, host, on_each_channel):
    host.reply = in_turn(Failure(429, "rate_limit_error", "Later", {"retry-after": "600"}))
    with pytest.raises(PausedError) as raised:
        await ask(hosted, replace(assignment, ferrum=on_each_channel))
    assert raised.value.seconds == 600


async def test_a_model_that_cannot_be_had_ends_the_run(hosted, assignment, host, tmp_path):
    host.reply = in_turn(Failure(404, "not_found_error", "No such model"))
    with pytest.raises(ExecutorError, match="No such model"):
        await ask(hosted, assignment)
    with pytest.raises(ExecutorError, match=r"gone\.gguf"):
        await ask(Model(DescribeModelResponse(model=str(tmp_path / "gone.gguf"))), assignment)


async def test_each_host_is_asked_as_it_can_answer(assignment, context):
    with OpenAiMock(lambda body: "Hi") as mock:
        providers = dict.fromkeys(("OLLAMA_HOST", "DEEPSEEK_BASE_URL"), f"{mock.url}/v1")
        caller = assignment.ferrum.using(
            replace(context, providers=providers | {"DEEPSEEK_API_KEY": "k"})
        )
        for name, paid in (("ollama/small", False), ("deepseek/deepseek-chat", True)):
            model = Model(await caller.inference.describe_model(model=name))
            assert ("at your expense" in model.notes()[0]) is paid
            await model.at(replace(assignment, ferrum=caller)).ask("Hi", "", seed=1, system="")
    ollama, deepseek = (request.body for request in mock.requests)
    assert (ollama["seed"], ollama["temperature"]) == (1, pytest.approx(0.9))
    assert deepseek["max_tokens"] == 8192


async def test_a_small_model_is_stopped_after_its_code(assignment, context):
    with OpenAiMock(lambda body: "```python\npass") as mock:
        caller = assignment.ferrum.using(replace(context, providers={"OLLAMA_HOST": mock.url}))
        model = Model(await caller.inference.describe_model(model="ollama/small"))
        at_task = model.at(replace(assignment, ferrum=caller))
        reply = await at_task.ask("Hi", "", seed=0, system="", one_block=True)
    assert (reply, mock.requests[0].body["stop"][0]) == ("```python\npass\n```", "\n```\n")


async def test_tasks_that_come_together_pull_the_model_once(assignment, dispatcher, context):
    streams = []

    class Watched(Ferrum):
        async def stream(self, method, request):
            streams.append(method.name)
            await asyncio.sleep(0)
            async for response in super().stream(method, request):
                yield response

    assignment = replace(assignment, ferrum=Watched(dispatcher, context))
    model = Model(DescribeModelResponse(model="stand-in", ready=False))
    replies = await asyncio.gather(*(ask(model, assignment) for _ in range(3)))
    assert all("Hello" in reply for reply in replies)
    assert streams == ["PullModel"]
