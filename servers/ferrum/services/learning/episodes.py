"""A trace as an episode of the memory server, and back."""

from contextlib import suppress
from dataclasses import asdict
from datetime import UTC
from decimal import Decimal, InvalidOperation

from ferrum.api.memory.v1 import memory_pb2 as pb
from ferrum.api.memory.v1.memory_client import MemoryClient
from ferrum.client import from_json, to_json
from ferrum.services.learning.traces import Call, Outcome, Prompt, Redactor, Trace, Usage

NO_TASK = "(the trace has no prompt)"

_OUTCOMES = {
    pb.OUTCOME_FAILED: Outcome.FAILED,
    pb.OUTCOME_PASSED: Outcome.PASSED,
    pb.OUTCOME_VERIFIED: Outcome.PASSED,
}


def to_request(trace: Trace) -> pb.LogEpisodeRequest:
    """Tests that pass in a trace may have been weakened, so they earn no reward."""
    origin = ("agent", "format", "session_id", "subagent", "folder")
    same = ("id", "revision", "model", "domain", "seconds", "answer", "omitted_calls", "outcome")
    fields = {name: getattr(trace, name) for name in (*same, "test_result")} | {
        "task": trace.task or NO_TASK,
        "reward": 0 if trace.outcome is Outcome.FAILED else None,
        "occurred_at": trace.started_at and trace.started_at.isoformat(),
        "origin": {name: getattr(trace, name) for name in origin},
        "usage": asdict(trace.usage) | {"cost": None if trace.cost is None else f"{trace.cost:f}"},
        "tool_calls": list(map(asdict, trace.calls)),
        "prompts": list(map(asdict, trace.prompts)),
    }
    return from_json(fields, pb.LogEpisodeRequest)


async def fetch(memory: MemoryClient, id: str, namespace: str, workspace: str) -> pb.Item:
    """An episode with all its tool calls and prompts."""
    item, token = pb.Item(), ""
    while True:
        page = await memory.get_episode(
            id=id, page_token=token, namespace=namespace, workspace=workspace
        )
        item.episode.CopyFrom(page.episode)
        item.tool_calls.extend(page.tool_calls)
        item.prompts.extend(page.prompts)
        if not (token := page.next_page_token):
            return item


def to_trace(item: pb.Item, redactor: Redactor) -> Trace:
    """It is redacted, since an episode that wasn't imported is stored as it was logged."""
    episode, used = item.episode, item.episode.usage
    texts = {name: getattr(episode, name) for name in ("task", "answer", "test_result")}
    trace = Trace(
        **redactor.whole(texts | to_json(episode.origin)),
        id=episode.id,
        revision=episode.revision,
        model=episode.model,
        domain=episode.domain,
        seconds=episode.seconds,
        omitted_calls=episode.omitted_calls,
        outcome=_OUTCOMES.get(episode.outcome, Outcome.UNKNOWN),
        usage=Usage(used.prompt_tokens, used.cached_tokens, used.output_tokens),
        calls=[Call(**redactor.whole(to_json(call))) for call in item.tool_calls],
        prompts=[Prompt(**redactor.whole(to_json(prompt))) for prompt in item.prompts],
    )
    if episode.HasField("occurred_at"):
        trace.started_at = episode.occurred_at.ToDatetime(UTC)
    with suppress(InvalidOperation):
        trace.cost = cost if (cost := Decimal(used.cost)).is_finite() else None
    return trace
