"""The episode log."""

import secrets
import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import RowMapping, select

from ferrum.api.memory.v1.memory_pb2 import Episode, LogEpisodeRequest, ToolCall
from ferrum.client import NotFoundError, from_json, to_json
from ferrum.core.database import Database, Transaction
from ferrum.core.settings import Settings
from ferrum.services.memory.migrations import MIGRATIONS


class EpisodeStore:
    def __init__(self, settings: Settings) -> None:
        self._database = Database(settings, "memory", MIGRATIONS)

    async def add(self, repository: str, run_id: str, episode: LogEpisodeRequest) -> str:
        """The id of the new episode, or of the one that had this request id before."""
        id = f"episode-{secrets.token_hex(8)}"
        key = {"repository": repository, "request_id": episode.request_id or id}

        def insert(transaction: Transaction) -> str:
            episodes = transaction.tables["episodes"]
            transaction.insert_if_new(
                episodes,
                **key,
                id=id,
                run_id=run_id,
                task=episode.task,
                test_result=episode.test_result,
                reward=episode.reward,
                seconds=episode.seconds,
                model=episode.model,
                logged_at_us=time.time_ns() // 1000,
                tool_call_count=len(episode.tool_calls),
                tool_calls=[to_json(call) for call in episode.tool_calls],
            )
            return str(transaction.sql.scalar(select(episodes.c.id).filter_by(**key)))

        return await self._database.write(insert)

    async def newest(
        self, repositories: Sequence[str], *, run_id: str, before: int | None, limit: int
    ) -> dict[int, Episode]:
        """Episodes by their number in the log, newest first."""

        def read(transaction: Transaction) -> dict[int, Episode]:
            episodes = transaction.tables["episodes"].c
            query = select(*(column for column in episodes if column.name != "tool_calls"))
            query = query.where(episodes.repository.in_(repositories))
            if run_id:
                query = query.where(episodes.run_id == run_id)
            if before is not None:
                query = query.where(episodes.number < before)
            rows = transaction.sql.execute(query.order_by(episodes.number.desc()).limit(limit))
            return {row["number"]: _episode(row) for row in rows.mappings()}

        return await self._database.read(read)

    async def get(self, repositories: Sequence[str], id: str) -> tuple[Episode, list[ToolCall]]:
        def read(transaction: Transaction) -> tuple[Episode, list[ToolCall]]:
            episodes = transaction.tables["episodes"]
            query = select(episodes).where(episodes.c.repository.in_(repositories)).filter_by(id=id)
            if (row := transaction.sql.execute(query).mappings().first()) is None:
                raise NotFoundError(f"this repository has no episode {id!r}; see episode_list")
            return _episode(row), [from_json(call, ToolCall) for call in row["tool_calls"]]

        return await self._database.read(read)

    def close(self) -> None:
        self._database.close()


def _episode(row: RowMapping) -> Episode:
    shared: dict[str, Any] = {
        k: v for k, v in row.items() if k in Episode.DESCRIPTOR.fields_by_name
    }
    episode = Episode(**shared)
    episode.logged_at.FromMicroseconds(row["logged_at_us"])
    return episode
