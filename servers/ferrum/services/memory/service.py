"""The memory servicer."""

import re
from collections.abc import Sequence
from itertools import accumulate

from google.protobuf.message import Message

from ferrum.api.memory.v1 import memory_pb2 as pb
from ferrum.client import CallContext, Channel, InvalidArgumentError
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.core.workspace import choose_workspace
from ferrum.engines.repository import repository_keys
from ferrum.services.memory.store import EpisodeStore

_DEFAULT_LIMIT = 20
_LISTED_TASK_LENGTH = 500
_PAGE_BYTES = 30_000


class MemoryService(Service):
    def __init__(self, settings: Settings, channel: Channel) -> None:
        super().__init__(settings, channel)
        self._episodes = EpisodeStore(settings)

    async def log_episode(
        self, request: pb.LogEpisodeRequest, context: CallContext
    ) -> pb.LogEpisodeResponse:
        repository, *_ = await _keys(context, request.workspace)
        return pb.LogEpisodeResponse(
            id=await self._episodes.add(repository, context.run_id, request)
        )

    async def list_episodes(
        self, request: pb.ListEpisodesRequest, context: CallContext
    ) -> pb.ListEpisodesResponse:
        limit = request.limit or _DEFAULT_LIMIT
        found = await self._episodes.newest(
            await _keys(context, request.workspace),
            run_id=request.run_id,
            before=_position(request.page_token),
            limit=limit + 1,
        )
        numbers, episodes = list(found), list(found.values())
        for episode in episodes:
            if len(episode.task) > _LISTED_TASK_LENGTH:
                episode.task = episode.task[:_LISTED_TASK_LENGTH] + "…"
        count = _page_length(episodes[:limit])
        token = str(numbers[count - 1]) if count < len(episodes) else ""
        return pb.ListEpisodesResponse(episodes=episodes[:count], next_page_token=token)

    async def get_episode(
        self, request: pb.GetEpisodeRequest, context: CallContext
    ) -> pb.GetEpisodeResponse:
        start = _position(request.page_token) or 0
        episode, calls = await self._episodes.get(
            await _keys(context, request.workspace), request.id
        )
        end = start + _page_length(calls[start:])
        return pb.GetEpisodeResponse(
            episode=episode,
            tool_calls=calls[start:end],
            next_page_token=str(end) if end < len(calls) else "",
        )

    async def aclose(self) -> None:
        self._episodes.close()


async def _keys(context: CallContext, workspace: str) -> list[str]:
    return await repository_keys(choose_workspace(context, workspace), context)


def _position(page_token: str) -> int | None:
    if not re.fullmatch("[0-9]{0,18}", page_token):
        raise InvalidArgumentError(
            f"{page_token!r} is no page token; pass next_page_token as it was"
        )
    return int(page_token) if page_token else None


def _page_length(items: Sequence[Message]) -> int:
    """How many of the items fill a page. One that is larger gets a page to itself."""
    fitting = sum(size <= _PAGE_BYTES for size in accumulate(item.ByteSize() for item in items))
    return fitting or min(1, len(items))
