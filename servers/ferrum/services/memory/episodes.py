"""The episode log."""

import sys
from collections.abc import Iterator
from datetime import UTC
from itertools import islice
from typing import Any

from google.protobuf.message import Message
from sqlalchemy import RowMapping, Select, Table, case, false, func, select

from ferrum.api.memory.v1 import memory_pb2 as pb
from ferrum.client import NotFoundError, from_json, to_json
from ferrum.core.database import Transaction
from ferrum.core.paging import Page, position
from ferrum.core.times import microseconds, now, timestamp
from ferrum.engines.retrieval import Corpus, Passage, Prepared
from ferrum.services.memory.forgetting import erase
from ferrum.services.memory.namespaces import Namespace
from ferrum.services.memory.pages import read_page
from ferrum.services.memory.store import Store, from_row, new_id, to_row

_LISTED_TASK_LENGTH = 500
# What went wrong has the most to teach, and what went right is still seen now and then.
_PRIORITY_OF_SUCCESS = 0.01
_UNKNOWN_REWARD = 0.5
_UNLISTED = ("answer", "tool_calls", "prompts")


async def log(
    store: Store, namespace: Namespace, request: pb.LogEpisodeRequest, run_id: str
) -> pb.LogEpisodeResponse:
    reward = request.reward if request.HasField("reward") else _UNKNOWN_REWARD
    defaults: dict[str, Any] = {
        "id": new_id("episode"),
        "outcome": pb.OUTCOME_UNKNOWN,
        "priority": 1 - reward + _PRIORITY_OF_SUCCESS,
    }
    shared = pb.Episode.DESCRIPTOR.fields_by_name
    given = {field.name: value for field, value in request.ListFields() if field.name in shared}
    episode = pb.Episode(**defaults | given, run_id=run_id, logged_at=timestamp(now()))
    item = pb.Item(episode=episode, tool_calls=request.tool_calls, prompts=request.prompts)
    # The first replay by similarity embeds it, so a run neither downloads nor loads that model.
    prepared = Prepared(passage(namespace, episode), None)

    def write(transaction: Transaction) -> pb.LogEpisodeResponse:
        table = transaction.tables["episodes"]
        same = table.c.id == request.id if request.id else false()
        found = select(table.c.number, table.c.id, table.c.revision, table.c.request_id).where(
            namespace.holds(table), same | (table.c.request_id == request.request_id)
        )
        earlier = transaction.sql.execute(found).all()
        for one in earlier:
            if one.request_id == request.request_id or not 0 < one.revision < request.revision:
                return pb.LogEpisodeResponse(id=one.id, known=True)
        for one in earlier:
            erase(transaction, store.corpus, table, table.c.number == one.number)
        insert(transaction, store.corpus, namespace, item, prepared, request.request_id)
        return pb.LogEpisodeResponse(id=episode.id, replaced=bool(earlier))

    return await store.write(write)


def search_scope(scope: str) -> str:
    """Episodes have an index apart from the memories."""
    return f"episodes of {scope}"


def passage(namespace: Namespace, episode: pb.Episode) -> Passage:
    field = "occurred_at" if episode.HasField("occurred_at") else "logged_at"
    when = timestamp(microseconds(getattr(episode, field), field)).ToDatetime(UTC)
    return Passage(search_scope(namespace.scope), episode.task, occurred_at=when)


def insert(
    transaction: Transaction,
    corpus: Corpus,
    namespace: Namespace,
    item: pb.Item,
    prepared: Prepared,
    request_id: str = "",
) -> None:
    row = to_row(item.episode) | {
        "scope": namespace.scope,
        "request_id": request_id or new_id("request"),
        "passage": corpus.add(transaction, [prepared])[0],
        "tool_calls": [to_json(call) for call in item.tool_calls],
        "tool_call_count": len(item.tool_calls) + item.episode.omitted_calls,
        "prompts": [to_json(prompt) for prompt in item.prompts],
    }
    transaction.sql.execute(transaction.tables["episodes"].insert(), row)


def select_briefly(table: Table, namespace: Namespace) -> Select[Any]:
    """Episodes without what was said and done in them, and with long tasks cut short."""
    task = table.c.task
    start = func.substr(task, 1, _LISTED_TASK_LENGTH).concat("…")
    short = case((func.length(task) > _LISTED_TASK_LENGTH, start), else_=task)
    rest = (column for column in table.c if column.name not in ("task", *_UNLISTED))
    return select(*rest, short.label("task")).where(namespace.holds(table))


def listing(
    namespace: Namespace, request: pb.ListEpisodesRequest, transaction: Transaction
) -> pb.ListEpisodesResponse:
    table = transaction.tables["episodes"]
    query = select_briefly(table, namespace)
    if request.run_id:
        query = query.where(table.c.run_id == request.run_id)
    episodes, token = read_page(transaction, query, pb.Episode, Page.of(request))
    return pb.ListEpisodesResponse(episodes=episodes, next_page_token=token)


def get(
    namespace: Namespace, request: pb.GetEpisodeRequest, transaction: Transaction
) -> pb.GetEpisodeResponse:
    start = position(request.page_token)
    table = transaction.tables["episodes"]
    query = select(table).where(namespace.holds(table), table.c.id == request.id)
    if (row := transaction.sql.execute(query).mappings().first()) is None:
        raise _missing(request.id)
    # A long episode has hundreds of pages, and making messages is most of the cost of each.
    rest = islice(_parts(row), start, None)
    page, token = Page(start, sys.maxsize).fill(from_json(data, kind) for data, kind in rest)
    return pb.GetEpisodeResponse(
        episode=from_row(row, pb.Episode),
        tool_calls=[part for part in page if isinstance(part, pb.ToolCall)],
        prompts=[part for part in page if isinstance(part, pb.Prompt)],
        next_page_token=token,
    )


def _parts(row: RowMapping) -> Iterator[tuple[Any, type[Message]]]:
    yield from ((call, pb.ToolCall) for call in row["tool_calls"])
    yield from ((prompt, pb.Prompt) for prompt in row["prompts"])


def whole(row: RowMapping) -> pb.Item:
    return pb.Item(
        episode=from_row(row, pb.Episode),
        tool_calls=[from_json(call, pb.ToolCall) for call in row["tool_calls"]],
        prompts=[from_json(prompt, pb.Prompt) for prompt in row["prompts"]],
    )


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
