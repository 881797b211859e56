"""One import: from files or a text to episodes, and a report of it."""

import asyncio
import threading
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from ferrum.api.common.v1.progress_pb2 import Progress
from ferrum.api.learning.v1 import learning_pb2 as pb
from ferrum.api.memory.v1 import memory_pb2
from ferrum.client import InvalidArgumentError, NotFoundError
from ferrum.core.text import printable
from ferrum.services.learning import episodes
from ferrum.services.learning.files import Reach, begins_outside, is_outside
from ferrum.services.learning.places import Place, Places
from ferrum.services.learning.traces import NoTraceError, Redactor, Trace, parse_traces
from ferrum.services.learning.traces.reading import chunks_of

LISTED = 50

_LOG_EPISODE = memory_pb2.DESCRIPTOR.services_by_name["MemoryService"].methods_by_name["LogEpisode"]
_LISTED_TASK = 100


class _UnreadableError(InvalidArgumentError):
    """The fault is in the trace, and not in storing it."""


@dataclass(kw_only=True)
class Import:
    places: Places
    redactor: Redactor
    domain: str = ""
    project: Sequence[Path] = ()
    dry_run: bool = False
    limit: int = LISTED
    progress: Progress = field(default_factory=Progress)
    _report: pb.Report = field(default_factory=pb.Report)
    _foreseen: dict[tuple[str, str], int] = field(default_factory=dict)
    """In a dry run, the revision of each episode that would have been stored by now."""

    async def of_text(self, text: str, source: str) -> pb.Report:
        await self._read([text.encode()], source, "")
        return self._report

    async def of_paths(self, paths: Sequence[Path], reach: Reach) -> pb.Report:
        errors: list[OSError] = []
        found = (file for path in paths for file in reach.files(path, errors))
        files = await asyncio.to_thread(lambda: list(dict.fromkeys(found)))
        for error in errors:
            self._fail(printable(error.filename), f"it can't be listed: {error.strerror}")
        self.progress.total = len(files)
        for file in files:
            self.progress.message = shown = printable(file)
            try:
                if await asyncio.to_thread(begins_outside, file, self.project):
                    self._report.other_files += 1
                else:
                    await self._read(chunks_of(file), str(file), shown)
            except _UnreadableError as error:
                if [file] == paths:
                    raise InvalidArgumentError(f"{shown}: {error}", field="paths") from None
                if isinstance(error.__cause__, NoTraceError) and file not in paths:
                    self._report.other_files += 1
                else:
                    self._fail(shown, str(error))
            self.progress.done += 1
        return self._report

    async def _read(self, chunks: Iterable[bytes], source: str, path: str) -> None:
        skipped = Counter[str]()
        ended = threading.Event()
        wanted = False
        # A thread can't be cancelled, so it is given no more to read.
        chunks = takewhile(lambda _: not ended.is_set(), chunks)
        traces = parse_traces(chunks, source, self.redactor, skipped)

        def following() -> tuple[Trace, memory_pb2.LogEpisodeRequest] | None:
            try:
                trace = next(traces, None)
            except (InvalidArgumentError, NotFoundError) as error:
                raise _UnreadableError(str(error)) from error
            return (trace, episodes.to_request(trace)) if trace else None

        try:
            while found := await asyncio.to_thread(following):
                if not (self.project and is_outside(found[0].real_folder, self.project)):
                    wanted = True
                    await self._store(*found, path)
        finally:
            ended.set()
        if not wanted:
            self._report.other_files += 1
            return
        for kind, count in skipped.items():
            self._report.skipped += count
            self._report.skipped_rows[kind] += count

    async def _store(self, trace: Trace, request: memory_pb2.LogEpisodeRequest, path: str) -> None:
        place, report = await self.places.of(trace.real_folder), self._report
        request.namespace, request.workspace = place.namespace, place.workspace
        request.domain = self.domain or request.domain
        if self.dry_run:
            logged = await self._foresee(place, trace)
        else:
            logged = await place.ferrum.unary(_LOG_EPISODE, request)
        change = "known" if logged.known else "replaced" if logged.replaced else "added"
        setattr(report, change, getattr(report, change) + 1)
        if len(report.episodes) < self.limit:
            used = request.usage
            report.episodes.add(
                id=trace.id,
                change=f"CHANGE_{change.upper()}",
                path=path,
                format=trace.format,
                task=" ".join(request.task.split())[:_LISTED_TASK],
                outcome=request.outcome,
                tool_calls=trace.tool_calls,
                failed_calls=sum(call.failed for call in trace.calls),
                occurred_at=trace.started_at,
                repository=place.repository,
                **{field.name: value for field, value in used.ListFields()},
            )

    async def _foresee(self, place: Place, trace: Trace) -> memory_pb2.LogEpisodeResponse:
        key = (place.repository, trace.id)
        if key not in self._foreseen:
            try:
                stored = await place.ferrum.memory.get_episode(
                    id=trace.id, namespace=place.namespace, workspace=place.workspace
                )
            except NotFoundError:
                self._foreseen[key] = trace.revision
                return memory_pb2.LogEpisodeResponse()
            self._foreseen[key] = stored.episode.revision
        if grown := 0 < self._foreseen[key] < trace.revision:
            self._foreseen[key] = trace.revision
        return memory_pb2.LogEpisodeResponse(known=not grown, replaced=grown)

    def _fail(self, path: str, cause: str) -> None:
        self._report.failed += 1
        if len(self._report.problems) < LISTED:
            self._report.problems.add(path=path, cause=printable(cause))
