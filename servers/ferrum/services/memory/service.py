"""The memory servicer."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from ferrum.api.memory.v1 import memories_pb2, sessions_pb2
from ferrum.api.memory.v1 import memory_pb2 as pb
from ferrum.client import CallContext, Channel
from ferrum.core.database import Transaction
from ferrum.core.service import Service
from ferrum.core.settings import Settings
from ferrum.engines.namespaces import Addressed
from ferrum.services.memory import (
    episodes,
    forgetting,
    reading,
    records,
    replay,
    sessions,
    summary,
    transfer,
    writing,
)
from ferrum.services.memory.namespaces import Namespace, Namespaces
from ferrum.services.memory.store import Store

R = TypeVar("R", bound=Addressed)
T = TypeVar("T")

_NO_ROOT = (
    "this client has no folder, so no repository's memories were searched; "
    "the user can give it one with `ferrum roots add DIR`"
)


class MemoryService(Service):
    """Sessions expire when one is next looked at, as there may be no process when they are due."""

    def __init__(self, settings: Settings, channel: Channel) -> None:
        super().__init__(settings, channel)
        self._store = Store(settings)
        self._namespaces = Namespaces(self._store)

    async def store_memory(
        self, request: memories_pb2.StoreMemoryRequest, context: CallContext
    ) -> memories_pb2.StoreMemoryResponse:
        memory = _memory(request, "text")
        namespace = await self._namespaces.of(request, context)
        [stored] = await writing.remember(self._store, namespace, [memory], request.request_id)
        return stored

    async def store_memories(
        self, request: memories_pb2.StoreMemoriesRequest, context: CallContext
    ) -> memories_pb2.StoreMemoriesResponse:
        memories = [
            _memory(one, f"memories[{index}].text") for index, one in enumerate(request.memories)
        ]
        namespace = await self._namespaces.of(request, context)
        stored = await writing.remember(self._store, namespace, memories, request.request_id)
        return memories_pb2.StoreMemoriesResponse(
            ids=[one.id for one in stored], duplicates=sum(one.duplicate for one in stored)
        )

    async def search_memories(
        self, request: memories_pb2.SearchMemoriesRequest, context: CallContext
    ) -> memories_pb2.SearchMemoriesResponse:
        found = await self._run(reading.search, request, context)
        if not (found.results or request.namespace or context.roots):
            found.note = "; ".join(filter(None, [_NO_ROOT, found.note]))
        return found

    async def list_memories(
        self, request: memories_pb2.ListMemoriesRequest, context: CallContext
    ) -> memories_pb2.ListMemoriesResponse:
        return await self._read(reading.listing, request, context)

    async def get_memory(
        self, request: memories_pb2.GetMemoryRequest, context: CallContext
    ) -> memories_pb2.GetMemoryResponse:
        await sessions.expire(self._store)
        return await self._read(reading.get, request, context)

    async def forget_memories(
        self, request: memories_pb2.ForgetMemoriesRequest, context: CallContext
    ) -> memories_pb2.ForgetMemoriesResponse:
        return await self._run(forgetting.forget, request, context)

    async def link_memories(
        self, request: memories_pb2.LinkMemoriesRequest, context: CallContext
    ) -> memories_pb2.LinkMemoriesResponse:
        return await self._write(records.link, request, context)

    async def store_record(
        self, request: memories_pb2.StoreRecordRequest, context: CallContext
    ) -> memories_pb2.StoreRecordResponse:
        return await self._run(records.store_record, request, context)

    async def summarize_records(
        self, request: memories_pb2.SummarizeRecordsRequest, context: CallContext
    ) -> memories_pb2.SummarizeRecordsResponse:
        return await self._read(summary.summarize, request, context)

    async def open_session(
        self, request: sessions_pb2.OpenSessionRequest, context: CallContext
    ) -> sessions_pb2.OpenSessionResponse:
        await sessions.expire(self._store)
        return await self._write(sessions.open_, request, context)

    async def append_to_session(
        self, request: sessions_pb2.AppendToSessionRequest, context: CallContext
    ) -> sessions_pb2.AppendToSessionResponse:
        await sessions.expire(self._store)
        return await self._write(partial(sessions.append, self._store), request, context)

    async def read_session(
        self, request: sessions_pb2.ReadSessionRequest, context: CallContext
    ) -> sessions_pb2.ReadSessionResponse:
        await sessions.expire(self._store)
        return await self._read(sessions.read, request, context)

    async def list_sessions(
        self, request: sessions_pb2.ListSessionsRequest, context: CallContext
    ) -> sessions_pb2.ListSessionsResponse:
        await sessions.expire(self._store)
        return await self._read(sessions.listing, request, context)

    async def close_session(
        self, request: sessions_pb2.CloseSessionRequest, context: CallContext
    ) -> sessions_pb2.CloseSessionResponse:
        await sessions.expire(self._store)
        return await self._run(sessions.close, request, context)

    async def log_episode(
        self, request: pb.LogEpisodeRequest, context: CallContext
    ) -> pb.LogEpisodeResponse:
        namespace = await self._namespaces.of(request, context)
        return await episodes.log(self._store, namespace, request, context.run_id)

    async def list_episodes(
        self, request: pb.ListEpisodesRequest, context: CallContext
    ) -> pb.ListEpisodesResponse:
        return await self._read(episodes.listing, request, context)

    async def get_episode(
        self, request: pb.GetEpisodeRequest, context: CallContext
    ) -> pb.GetEpisodeResponse:
        return await self._read(episodes.get, request, context)

    async def replay_episodes(
        self, request: pb.ReplayEpisodesRequest, context: CallContext
    ) -> pb.ReplayEpisodesResponse:
        return await self._run(replay.replay, request, context)

    async def prioritize_episodes(
        self, request: pb.PrioritizeEpisodesRequest, context: CallContext
    ) -> pb.PrioritizeEpisodesResponse:
        return await self._write(episodes.prioritize, request, context)

    async def export_memories(
        self, request: pb.ExportMemoriesRequest, context: CallContext
    ) -> pb.ExportMemoriesResponse:
        await sessions.expire(self._store)
        return await self._read(transfer.export, request, context)

    async def import_memories(
        self, request: pb.ImportMemoriesRequest, context: CallContext
    ) -> pb.ImportMemoriesResponse:
        return await self._run(transfer.import_, request, context)

    async def aclose(self) -> None:
        self._store.close()

    async def _run(
        self, work: Callable[[Store, Namespace, R], Awaitable[T]], request: R, context: CallContext
    ) -> T:
        return await work(self._store, await self._namespaces.of(request, context), request)

    async def _read(
        self, work: Callable[[Namespace, R, Transaction], T], request: R, context: CallContext
    ) -> T:
        namespace = await self._namespaces.of(request, context)
        return await self._store.read(partial(work, namespace, request))

    async def _write(
        self, work: Callable[[Namespace, R, Transaction], T], request: R, context: CallContext
    ) -> T:
        namespace = await self._namespaces.of(request, context)
        return await self._store.write(partial(work, namespace, request))


def _memory(
    given: memories_pb2.StoreMemoryRequest | memories_pb2.NewMemory, field: str
) -> memories_pb2.Memory:
    return writing.new_memory(
        given.text,
        kind=given.kind,
        tags=given.tags,
        occurred_at=given.occurred_at if given.HasField("occurred_at") else None,
        key=given.key,
        session_id=given.session_id,
        field=field,
    )
