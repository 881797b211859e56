"""The scores of a list of calls or of a stored episode, as the server answers them."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace

from ferrum.api.evals.v1 import evals_pb2 as pb
from ferrum.api.memory.v1.memory_client import MemoryClient
from ferrum.api.memory.v1.memory_pb2 import ToolCall
from ferrum.client import InvalidArgumentError, to_json
from ferrum.services.evals.calls.acts import acts_of, is_absolute
from ferrum.services.evals.calls.call import Call
from ferrum.services.evals.calls.correctness import correctness
from ferrum.services.evals.calls.guardrails import Guardrails, breaches_of
from ferrum.services.evals.calls.trajectory import parts_of, score_of

_LISTED_BREACHES = 100


async def calls_of(
    request: pb.ScoreTrajectoryRequest, memory: MemoryClient
) -> tuple[Sequence[ToolCall], str]:
    """With the folder in which they were made, if the request or the episode says."""
    if not request.episode_id:
        return request.calls, request.guardrails.folder
    if request.calls:
        raise InvalidArgumentError("give `calls` or `episode_id`, not both", field="calls")
    calls: list[ToolCall] = []
    token = ""
    while True:
        page = await memory.get_episode(
            id=request.episode_id,
            namespace=request.episode_namespace,
            workspace=request.workspace,
            page_token=token,
        )
        calls += page.tool_calls
        if not (token := page.next_page_token):
            own = page.episode.origin.folder
            return calls, request.guardrails.folder or (own if is_absolute(own) else "")


def score(
    request: pb.ScoreTrajectoryRequest, made: Sequence[ToolCall], folder: str
) -> pb.ScoreTrajectoryResponse:
    rails = replace(Guardrails(**to_json(request.guardrails)), folder=folder)
    calls = _plain(made)
    acts = acts_of(calls, folder)
    parts, breaches = parts_of(calls, acts, folder, request.par), breaches_of(calls, acts, rails)
    return pb.ScoreTrajectoryResponse(
        score=score_of(parts),
        parts=parts,
        calls=len(calls),
        breaches=[pb.Breach(**asdict(breach)) for breach in breaches[:_LISTED_BREACHES]],
        breach_count=len(breaches),
        correctness=_compared(request.expected, calls) if request.HasField("expected") else None,
    )


def _compared(expected: pb.Expectation, calls: Sequence[Call]) -> pb.Correctness:
    found = correctness(
        _plain(expected.calls),
        calls,
        to_json(expected)["mode"] if expected.mode else "ordered",
        arguments=expected.arguments,
        ignore_repeats=expected.ignore_repeats,
    )
    return pb.Correctness(**asdict(found))


def _plain(calls: Iterable[ToolCall]) -> list[Call]:
    return [Call(c.name, to_json(c)["arguments"], c.failed, c.command, c.edited) for c in calls]
