"""A question to an outside agent. Each prints in its own way, so it answers in a file."""

from pathlib import Path

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.api.memory.v1.memory_pb2 import ToolCall
from ferrum.client import Ferrum, InvalidArgumentError, PreconditionError
from ferrum.core.text import read_document
from ferrum.services.agent.executors.outside.session import OutsideExecutor
from ferrum.services.agent.executors.protocol import Attempt, Executor, Post
from ferrum.services.agent.task_list import Task

_FILE = "FERRUM_ANSWER"


async def consult(
    executor: Executor, ferrum: Ferrum, question: Task, records: Path, seconds: float
) -> pb.ConsultResponse:
    """`ferrum` has a clone as its only root."""
    if not isinstance(executor, OutsideExecutor):
        raise InvalidArgumentError(
            "only an `agent` that is a program can be consulted; name one, or call a model",
            field="agent",
        )
    calls: list[ToolCall] = []
    records.mkdir(parents=True, exist_ok=True)
    post = Post(
        task=question, ferrum=ferrum, records=records, report=lambda _: None, note=calls.append
    )
    (file := post.folder / _FILE).unlink(missing_ok=True)
    prompt = f"{question.text}\n\nWrite your answer, and nothing else, to ./{_FILE}\n"
    remark = await executor.run(post, Attempt(number=1, seconds=seconds), prompt)
    if file.is_symlink() or not file.is_file():
        raise PreconditionError(f"the agent wrote no {_FILE}; {remark or 'ask it again'}")
    return pb.ConsultResponse(answer=read_document(file), tool_calls=len(calls))
