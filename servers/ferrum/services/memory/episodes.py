"""The episode log."""

from collections.abc import Iterable
from datetime import UTC
from typing import Any

from sqlalchemy import RowMapping, Select, Table, case, func, select

from ferrum.api.memory.v1 import memory_pb2 as pb
from ferrum.client import NotFoundError, from_json, to_json
from ferrum.core.database import Transaction
from ferrum.engines.retrieval import Corpus, Passage, Prepared
from ferrum.services.memory.namespaces import Namespace
from ferrum.services.memory.pages import page_length, position, read_page
from ferrum.services.memory.store import Store, from_row, new_id, now, timestamp, to_row

_LISTED = 20
_LISTED_TASK_LENGTH = 500
# What went wrong has the most to teach, and what went right is still seen now and then.
_PRIORITY_OF_SUCCESS = 0.01


async def log(
    store: Store, namespace: Namespace, request: pb.LogEpisodeRequest, run_id: str
) -> pb.LogEpisodeResponse:
    priority = 1 - request.reward + _PRIORITY_OF_SUCCESS
    episode = pb.Episode(
        id=new_id("episode"),
        task=request.task,
        test_result=request.test_result,
        reward=request.reward,
        seconds=request.seconds,
        model=request.model,
        run_id=run_id,
        logged_at=timestamp(now()),
        priority=request.priority if request.HasField("priority") else priority,
    )
    # The first replay by similarity embeds it, so a run neither downloads nor loads that model.
    prepared = Prepared(passage(namespace, episode), None)

    def write(transaction: Transaction) -> str:
        table = transaction.tables["episodes"]
        request_id = request.request_id
        retried = select(table.c.id).where(namespace.holds(table), table.c.request_id == request_id)
        if id := transaction.sql.scalar(retried):
            return str(id)
        calls = request.tool_calls
        insert(transaction, store.corpus, namespace, episode, calls, prepared, request_id)
        return episode.id

    return pb.LogEpisodeResponse(id=await store.write(write))


def search_scope(scope: str) -> str:
    """Episodes have an index apart from the memories."""
    return f"episodes of {scope}"


def passage(namespace: Namespace, episode: pb.Episode) -> Passage:
    logged_at = episode.logged_at.ToDatetime(UTC)
    return Passage(search_scope(namespace.scope), episode.task, occurred_at=logged_at)


def insert(
    transaction: Transaction,
    corpus: Corpus,
    namespace: Namespace,
    episode: pb.Episode,
    calls: Iterable[pb.ToolCall],
    prepared: Prepared,
    request_id: str = "",
) -> None:
    tool_calls = [to_json(call) for call in calls]
    row = to_row(episode) | {
        "scope": namespace.scope,
        "request_id": request_id or new_id("request"),
        "passage": corpus.add(transaction, [prepared])[0],
        "tool_calls": tool_calls,
        "tool_call_count": len(tool_calls),
    }
    transaction.sql.execute(transaction.tables["episodes"].insert(), row)


def select_briefly(table: Table, namespace: Namespace) -> Select[Any]:
    """Episodes without their tool calls, and with long tasks cut short."""
    task = table.c.task
    start = func.substr(task, 1, _LISTED_TASK_LENGTH).concat("…")
    short = case((func.length(task) > _LISTED_TASK_LENGTH, start), else_=task)
    rest = (column for column in table.c if column.name not in ("task", "tool_calls"))
    return select(*rest, short.label("task")).where(namespace.holds(table))


def listing(
    namespace: Namespace, request: pb.ListEpisodesRequest, transaction: Transaction
) -> pb.ListEpisodesResponse:
    table = transaction.tables["episodes"]
    query = select_briefly(table, namespace)
    if request.run_id:
        query = query.where(table.c.run_id == request.run_id)
    limit = request.limit or _LISTED
    episodes, token = read_page(transaction, query, pb.Episode, request.page_token, limit)
    return pb.ListEpisodesResponse(episodes=episodes, next_page_token=token)


def get(
    namespace: Namespace, request: pb.GetEpisodeRequest, transaction: Transaction
) -> pb.GetEpisodeResponse:
    start = position(request.page_token) or 0
    table = transaction.tables["episodes"]
    query = select(table).where(namespace.holds(table), table.c.id == request.id)
    if (row := transaction.sql.execute(query).mappings().first()) is None:
        raise _missing(request.id)
    calls = tool_calls(row)
    end = start + page_length(calls[start:])
    return pb.GetEpisodeResponse(
        episode=from_row(row, pb.Episode),
        tool_calls=calls[start:end],
        next_page_token=str(end) if end < len(calls) else "",
    )


def tool_calls(row: RowMapping) -> list[pb.ToolCall]:
    return [from_json(call, pb.ToolCall) for call in row["tool_calls"]]


def prioritize(
    namespace: Namespace, request: pb.PrioritizeEpisodesRequest, transaction: Transaction
) -> pb.PrioritizeEpisodesResponse:
    table = transaction.tables["episodes"]
    priorities = {one.id: one.priority for one in request.priorities}
    for id, priority in priorities.items():
        update = table.update().where(namespace.holds(table), table.c.id == id)
        if not transaction.sql.execute(update.values(priority=priority)).rowcount:
            raise _missing(id)
    return pb.PrioritizeEpisodesResponse(updated=len(priorities))


def _missing(id: str) -> NotFoundError:
    return NotFoundError(f"this namespace has no episode {id!r}; see episode_list")
