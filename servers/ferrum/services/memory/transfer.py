"""A namespace's content as items that can be carried to another."""

import re
from collections.abc import Sequence
from functools import partial

from google.protobuf.timestamp_pb2 import Timestamp
from sqlalchemy import RowMapping, select

from ferrum.api.memory.v1 import memory_pb2 as pb
from ferrum.api.memory.v1.memories_pb2 import Link, Memory
from ferrum.api.memory.v1.sessions_pb2 import Session
from ferrum.client import InvalidArgumentError
from ferrum.core.database import Transaction
from ferrum.core.paging import no_token
from ferrum.core.times import microseconds, now, timestamp
from ferrum.services.memory import episodes, links
from ferrum.services.memory.namespaces import Namespace
from ferrum.services.memory.pages import page_length
from ferrum.services.memory.reading import current
from ferrum.services.memory.store import Store, from_row, to_row
from ferrum.services.memory.writing import Writer, new_memory, prepare

# In this order, each item needs only those before it.
_TABLES = {"session": "sessions", "memory": "memories", "link": "links", "episode": "episodes"}
_PAGE_ROWS = 500
_PAGE_EPISODES = 20
_PAGE_BYTES = 2**20


def export(
    namespace: Namespace, request: pb.ExportMemoriesRequest, transaction: Transaction
) -> pb.ExportMemoriesResponse:
    token = re.fullmatch("([0-3]):([0-9]{1,18})", request.page_token or "0:0")
    if token is None:
        raise no_token(request.page_token)
    stage, after = map(int, token.groups())
    kind = list(_TABLES)[stage]
    table = transaction.tables[_TABLES[kind]]
    if kind == "link":
        query = links.select_links(transaction, namespace)
    else:
        query = select(table).where(namespace.holds(table))
    query = query.where(table.c.number > after).order_by(table.c.number)
    query = query.limit(_PAGE_EPISODES if kind == "episode" else _PAGE_ROWS)
    if rows := transaction.sql.execute(query).mappings().all():
        items = [_item(kind, row) for row in rows]
        count = page_length(items, _PAGE_BYTES)
        following = f"{stage}:{rows[count - 1]['number']}"
        return pb.ExportMemoriesResponse(items=items[:count], next_page_token=following)
    if stage + 1 == len(_TABLES):
        return pb.ExportMemoriesResponse()
    return export(namespace, pb.ExportMemoriesRequest(page_token=f"{stage + 1}:0"), transaction)


def _item(kind: str, row: RowMapping) -> pb.Item:
    match kind:
        case "session":
            return pb.Item(session=from_row(row, Session))
        case "memory":
            return pb.Item(memory=from_row(row, Memory))
        case "link":
            return pb.Item(link=from_row(row, Link))
    return episodes.whole(row)


async def import_(
    store: Store, namespace: Namespace, request: pb.ImportMemoriesRequest
) -> pb.ImportMemoriesResponse:
    items = [_completed(item, f"items[{index}]") for index, item in enumerate(request.items)]
    lasting = [one.memory.id for one in items if one.HasField("memory") and not one.memory.working]
    entries = await store.read(partial(_still_working, namespace, lasting))
    # Embedding is the slow part, so what is there already is dropped before it as well as after.
    items = await store.read(partial(_new, namespace, items))
    memories = [item.memory for item in items if item.HasField("memory")]
    searched = [memory for memory in memories if not memory.superseded and not memory.working]
    prepared = await prepare(store, namespace, [*searched, *entries.values()])
    logged = [item.episode for item in items if item.HasField("episode")]
    tasks = await store.corpus.prepare([episodes.passage(namespace, one) for one in logged])
    embedded = {episode.id: task for episode, task in zip(logged, tasks, strict=True)}

    def write(transaction: Transaction) -> int:
        writer = Writer(transaction, store.corpus, namespace, prepared)
        kept = _still_working(namespace, list(prepared), transaction)
        for number, entry in kept.items():
            writer.keep(number, entry.id)
        added = len(kept)
        for item in _new(namespace, items, transaction):
            if item.HasField("link"):
                added += _link(transaction, namespace, item.link)
                continue
            added += 1
            if item.HasField("memory"):
                writer.insert(item.memory, dated=True)
            elif item.HasField("session"):
                row = to_row(item.session) | {"scope": namespace.scope}
                transaction.sql.execute(transaction.tables["sessions"].insert(), row)
            else:
                task = embedded[item.episode.id]
                episodes.insert(transaction, store.corpus, namespace, item, task)
        writer.finish()
        return added

    added = await store.write(write)
    return pb.ImportMemoriesResponse(added=added, skipped=len(request.items) - added)


def _kind(item: pb.Item) -> str:
    return item.ListFields()[0][0].name


def _completed(item: pb.Item, path: str) -> pb.Item:
    """With what a line that someone wrote may leave out."""
    if sum(field.name in _TABLES for field, _ in item.ListFields()) != 1:
        raise InvalidArgumentError(f"`{path}` must have one of {', '.join(_TABLES)}", field=path)
    kind = _kind(item)
    content = getattr(item, kind)
    began = {"session": "opened_at", "memory": "stored_at", "episode": "logged_at"}.get(kind)
    if began and not content.HasField(began):
        getattr(content, began).CopyFrom(timestamp(now()))
    for field, value in content.ListFields():
        if isinstance(value, Timestamp):
            microseconds(value, f"{path}.{kind}.{field.name}")
    if kind != "memory":
        return item
    if content.superseded and not content.key:
        raise InvalidArgumentError(f"`{path}` is superseded, but has no key", field=path)
    if content.working and (content.key or not content.session_id):
        raise InvalidArgumentError(
            f"`{path}` is working, so needs a session and no key", field=path
        )
    given = {field.name: value for field, value in content.ListFields()}
    return pb.Item(memory=new_memory(**given, field=f"{path}.memory.text"))


def _new(namespace: Namespace, items: Sequence[pb.Item], transaction: Transaction) -> list[pb.Item]:
    """The links, and the first item of each id that the namespace doesn't have."""
    seen: set[tuple[str, str]] = set()
    for kind in _TABLES.keys() - {"link"}:
        table = transaction.tables[_TABLES[kind]]
        ids = [getattr(item, kind).id for item in items if _kind(item) == kind]
        present = select(table.c.id).where(namespace.holds(table), table.c.id.in_(ids))
        seen |= {(kind, id) for id in transaction.sql.scalars(present)}
    new = []
    for item in items:
        if (kind := _kind(item)) != "link":
            if (name := (kind, getattr(item, kind).id)) in seen:
                continue
            seen.add(name)
        new.append(item)
    return new


def _still_working(
    namespace: Namespace, ids: Sequence[str], transaction: Transaction
) -> dict[int, Memory]:
    """Those of the memories that an earlier import brought while their session was open."""
    table = transaction.tables["memories"]
    query = select(table).where(namespace.holds(table), table.c.id.in_(ids), table.c.working)
    rows = transaction.sql.execute(query).mappings()
    return dict(sorted((row["number"], from_row(row, Memory)) for row in rows))


def _link(transaction: Transaction, namespace: Namespace, link: Link) -> bool:
    source, target = (current(transaction, namespace, id) for id in (link.source, link.target))
    if source is None or target is None:
        return False
    return links.add(transaction, source["number"], link.relation, target["number"])
