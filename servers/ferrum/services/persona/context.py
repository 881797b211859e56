"""The persona context: what is approved and bears on a task, within a budget of tokens."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Row, select

from ferrum.api.persona.v1 import persona_pb2 as pb
from ferrum.core.database import Database, Transaction
from ferrum.engines.retrieval import Corpus, Hit
from ferrum.services.persona.assets import count_pending
from ferrum.services.persona.decisions import asset_scope
from ferrum.services.persona.interactions import Interactions, log_scope, logged_by_people
from ferrum.services.persona.tokens import estimate
from ferrum.services.persona.values import Key, one_line

_STANDING = (pb.KIND_PROFILE, pb.KIND_PREFERENCE)
"""These hold for every task; the rest must be related to it."""
_MIN_SIMILARITY = 0.3
_MIN_COVERAGE = 0.1
_MOST_HITS = 200
_MOST_NAMED = 50
_NOTHING = "No profile or preference applies to this task."


@dataclass(frozen=True)
class Block:
    kind: str
    name: str
    version: int
    text: str
    """Markdown, ending in an empty line."""


class ContextBuilder:
    def __init__(self, database: Database, corpus: Corpus, interactions: Interactions) -> None:
        self._database = database
        self._corpus = corpus
        self._interactions = interactions

    async def build(self, namespace: str, task: str, budget: int) -> pb.BuildContextResponse:
        def vetted(transaction: Transaction) -> list[int]:
            assets = transaction.tables["assets"].c
            # Only what is in force has a passage, and a bundled skill has none even then.
            indexed = select(assets.passage).where(
                assets.namespace == namespace, assets.passage.is_not(None)
            )
            return [*transaction.sql.scalars(indexed), *logged_by_people(transaction, namespace)]

        scopes = [asset_scope(namespace), log_scope(namespace)]
        found = await self._corpus.search(scopes, task, _MOST_HITS, among=vetted)
        ranked = [hit.id for hit in found.hits]
        related = [hit.id for hit in found.hits if _related(hit)]
        assets, said, pending = await self._database.read(
            lambda transaction: (
                _in_force(transaction, namespace),
                self._interactions.at(transaction, related),
                count_pending(transaction, namespace),
            )
        )
        kept = [asset for asset in assets if asset.kind in _STANDING or asset.passage in related]
        blocks = {asset.passage: _asset_block(asset) for asset in kept}
        blocks |= {passage: _interaction_block(entry) for passage, entry in said.items()}
        order = dict.fromkeys([*related, *ranked, *blocks])
        response = await asyncio.to_thread(
            pack, [blocks[id] for id in order if id in blocks], budget
        )
        response.unrelated_count, response.pending_count = len(assets) - len(kept), pending
        response.mode, response.note = found.mode, found.note
        return response


def pack(blocks: Sequence[Block], budget: int) -> pb.BuildContextResponse:
    """Take whole blocks in order, passing over any that no longer fits."""
    sizes = [estimate(block.text) for block in blocks]
    room = budget if sum(sizes) <= budget else budget - estimate(_omission(len(blocks)))
    response, text = pb.BuildContextResponse(), ""
    for block, size in zip(blocks, sizes, strict=True):
        item = pb.ContextItem(kind=block.kind, name=block.name, version=block.version, tokens=size)
        if size <= room:
            room -= size
            text += block.text
            response.included.append(item)
        else:
            response.left_out.append(item)
    if left_out := len(response.left_out):
        text += _omission(left_out)
    del response.left_out[_MOST_NAMED:]
    response.text = text.rstrip() or _NOTHING
    response.tokens, response.left_out_count = estimate(response.text), left_out
    return response


def _omission(count: int) -> str:
    return f"({count} more left out for lack of room.)"


def _related(hit: Hit) -> bool:
    return hit.coverage >= _MIN_COVERAGE or (hit.similarity or 0) >= _MIN_SIMILARITY


def _in_force(transaction: Transaction, namespace: str) -> Sequence[Row[Any]]:
    assets, versions = transaction.tables["assets"], transaction.tables["versions"]
    query = select(assets.join(versions)).order_by(assets.c.kind, versions.c.created_at_us.desc())
    query = query.where(assets.c.namespace == namespace, versions.c.number == assets.c.in_force)
    return transaction.sql.execute(query).all()


def _asset_block(asset: Row[Any]) -> Block:
    noun = Key(asset.namespace, asset.kind, asset.name).noun
    if asset.kind == pb.KIND_SKILL:
        # Its prompt is left to skill_use, so that its calls are counted.
        body = [asset.description or one_line(asset.text)[:200], "To follow it, call skill_use."]
    else:
        body = [asset.description and f"({asset.description})", asset.text]
    lines = [f"## {noun.capitalize()}: {asset.name}", *filter(None, body)]
    return Block(noun, asset.name, asset.number, "\n".join(lines) + "\n\n")


def _interaction_block(entry: pb.Interaction) -> Block:
    speaker = f" by {entry.source.said_by}" if entry.source.said_by else ""
    heading = f"## Said{speaker} on {entry.source.created_at.ToDatetime():%Y-%m-%d}"
    return Block("interaction", entry.id, 0, f"{heading}\n{entry.text}\n\n")
