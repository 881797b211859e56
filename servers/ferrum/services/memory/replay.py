"""Picking episodes to learn from."""

import random
from collections.abc import Collection
from functools import partial

from sqlalchemy import func, select

from ferrum.api.memory.v1 import memory_pb2 as pb
from ferrum.client import InvalidArgumentError
from ferrum.core.database import Transaction
from ferrum.services.memory.episodes import search_scope, select_briefly
from ferrum.services.memory.namespaces import Namespace
from ferrum.services.memory.store import Store, from_row

_SAMPLES = 10
_ALPHA = 0.6
_BETA = 0.4
# An episode that could never be drawn would have an infinite weight.
_LEAST_PRIORITY = 1e-6


async def replay(
    store: Store, namespace: Namespace, request: pb.ReplayEpisodesRequest
) -> pb.ReplayEpisodesResponse:
    limit = request.limit or _SAMPLES
    default = pb.REPLAY_STRATEGY_SIMILARITY if request.query else pb.REPLAY_STRATEGY_PRIORITY
    strategy = request.strategy or default
    if (strategy == pb.REPLAY_STRATEGY_SIMILARITY) != bool(request.query.strip()):
        raise InvalidArgumentError(
            "the strategy `similarity` needs a `query`, and no other takes one", field="query"
        )
    match strategy:
        case pb.REPLAY_STRATEGY_SIMILARITY:
            return await _most_similar(store, namespace, request.query, limit)
        case pb.REPLAY_STRATEGY_PRIORITY:
            pick = partial(_draw, namespace, request, limit)
        case _:
            pick = partial(_first, namespace, strategy == pb.REPLAY_STRATEGY_FAILURE, limit)
    return pb.ReplayEpisodesResponse(samples=await store.read(pick))


def _draw(
    namespace: Namespace, request: pb.ReplayEpisodesRequest, limit: int, transaction: Transaction
) -> list[pb.ReplayedEpisode]:
    """Proportional prioritized replay. Dividing by the greatest weight leaves no N in it."""
    alpha = request.alpha if request.HasField("alpha") else _ALPHA
    beta = request.beta if request.HasField("beta") else _BETA
    table = transaction.tables["episodes"]
    query = select(table.c.number, table.c.priority).where(namespace.holds(table))
    shares = {
        number: max(priority, _LEAST_PRIORITY) ** alpha
        for number, priority in transaction.sql.execute(query.order_by(table.c.number))
    }
    if not shares:
        return []
    total, least = sum(shares.values()), min(shares.values())
    chance = random.Random(request.seed if request.HasField("seed") else None)
    drawn = chance.choices(list(shares), list(shares.values()), k=limit)
    episodes = _episodes_by("number", drawn, namespace, transaction)
    return [
        pb.ReplayedEpisode(
            episode=episodes[number],
            probability=shares[number] / total,
            weight=(least / shares[number]) ** beta,
        )
        for number in drawn
        if number in episodes
    ]


def _first(
    namespace: Namespace, failures: bool, limit: int, transaction: Transaction
) -> list[pb.ReplayedEpisode]:
    table = transaction.tables["episodes"]
    query = select_briefly(table, namespace)
    if failures:
        query = query.where(table.c.reward < 1).order_by(table.c.reward)
    when = func.coalesce(table.c.occurred_at_us, table.c.logged_at_us)
    query = query.order_by(when.desc(), table.c.number.desc()).limit(limit)
    rows = transaction.sql.execute(query).mappings()
    return [pb.ReplayedEpisode(episode=from_row(row, pb.Episode)) for row in rows]


async def _most_similar(
    store: Store, namespace: Namespace, query: str, limit: int
) -> pb.ReplayEpisodesResponse:
    found = await store.corpus.search(list(map(search_scope, namespace.scopes)), query, limit)
    passages = [hit.id for hit in found.hits]
    episodes = await store.read(partial(_episodes_by, "passage", passages, namespace))
    samples = [
        pb.ReplayedEpisode(episode=episodes[hit.id], score=hit.score)
        for hit in found.hits
        if hit.id in episodes
    ]
    return pb.ReplayEpisodesResponse(samples=samples, note=found.note or None)


def _episodes_by(
    column: str, values: Collection[int], namespace: Namespace, transaction: Transaction
) -> dict[int, pb.Episode]:
    table = transaction.tables["episodes"]
    query = select_briefly(table, namespace).where(table.c[column].in_(set(values)))
    rows = transaction.sql.execute(query).mappings()
    return {row[column]: from_row(row, pb.Episode) for row in rows}
