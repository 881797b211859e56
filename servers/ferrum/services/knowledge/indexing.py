"""Bringing libraries up to date with their files."""

import asyncio
import hashlib
import time
from collections.abc import Sequence
from contextlib import aclosing
from pathlib import Path

from ferrum.api.common.v1.progress_pb2 import Progress
from ferrum.api.knowledge.v1 import knowledge_pb2 as pb
from ferrum.engines.retrieval import Passage, Prepared
from ferrum.services.knowledge.chunks import Chunk, UnreadableError
from ferrum.services.knowledge.documents import NoDocumentError, load
from ferrum.services.knowledge.parser import Parser
from ferrum.services.knowledge.reach import Reach, View, printable
from ferrum.services.knowledge.sources import Kind, Source, Survey, is_under
from ferrum.services.knowledge.store import Revision, State, Store

MAX_PROBLEMS = 50
_BATCH_FILES = 50
_BATCH_SECONDS = 1.0
_EMBEDDED_AT_ONCE = 32


class Indexing:
    """One add or sync. It commits as it goes, and the next does whatever this one didn't."""

    def __init__(self, store: Store, reach: Reach, progress: Progress, *, retry: bool) -> None:
        """With `retry`, files that failed are read again even if they haven't changed."""
        self._retry = retry
        self._store = store
        self._reach = reach
        self._progress = progress
        self._parser = Parser()
        self._report = pb.Report()
        self._named: set[Path] = set()
        self._replaced = False
        self._batch: list[Revision] = []
        self._committed_at = time.monotonic()

    async def run(self, view: View) -> pb.Report:
        """Follow the sources in `view` that the caller may touch."""
        self._progress.message = "looking for files"
        sources = await self._store.sources(View(view.libraries))
        work = []
        for library in dict.fromkeys(source.library for source in sources):
            work += await self._plan([one for one in sources if one.library == library], view)
        self._progress.total = len(work)
        async with aclosing(self._parser):
            for done, (library, path, stamp, known) in enumerate(work):
                self._progress.done, self._progress.message = done, printable(path)
                await self._update(library, path, stamp, known)
        await self._commit()
        if self._replaced:
            await self._store.database.scrub()
        return self._report

    async def _plan(
        self, sources: Sequence[Source], view: View
    ) -> list[tuple[str, Path, str, State | None]]:
        """Drop what is gone from one library, and give the files that have to be read."""
        library = sources[0].library
        excluded = {source.path for source in sources if source.kind == Kind.EXCLUDED}
        followed = [source for source in sources if source.path not in excluded]
        chosen = [one for one in followed if view.roots is None or is_under(one.path, view.roots)]
        reached = [source for source in chosen if self._reach.touches(source.path)]
        if len(reached) < len(chosen):
            self._report.note = "sources outside the roots were left for `ferrum kb sync`"
        self._named |= {source.path for source in reached if source.kind == Kind.FILE}
        # Before the survey, or a file that another process indexed meanwhile would seem gone.
        states = await self._store.states(library)
        survey = Survey(self._reach, excluded)
        await asyncio.to_thread(survey.take, reached)
        self._report.skipped += survey.skipped
        for path, cause in survey.unknown.items():
            self._fail(path, cause)
        tops = {source.path for source in reached}
        for path in states.keys() - survey.files.keys():
            if is_under(path, tops) and not is_under(path, survey.unknown):
                self._report.removed += 1
                self._replaced = True
                await self._queue(Revision(library, path, None))
        work = []
        for path, stamp in sorted(survey.files.items()):
            known = states.get(path)
            if not (known and stamp and stamp == known.stamp) or (known.problem and self._retry):
                work.append((library, path, stamp, known))
            elif known.problem:
                self._fail(path, known.problem)
            else:
                self._report.unchanged += 1
        return work

    async def _update(self, library: str, path: Path, stamp: str, known: State | None) -> None:
        try:
            data = await asyncio.to_thread(load, path)
            state = State(stamp, hashlib.sha256(data).hexdigest())
            if known and known.digest == state.digest:
                self._report.unchanged += 1
                revision = Revision(library, path, state)
            else:
                revision = Revision(library, path, state, await self._read(library, path, data))
                self._report.added += not known
                self._report.updated += bool(known)
        except OSError as error:  # it may pass, so what was indexed stays
            self._fail(path, error.strerror or str(error))
            return
        except UnreadableError as error:
            if isinstance(error, NoDocumentError) and path not in self._named:
                self._report.skipped += 1
                if not known:
                    return
                revision = Revision(library, path, None)
            else:
                self._fail(path, str(error))
                revision = Revision(library, path, State(stamp, "", printable(str(error))), [])
        self._replaced |= bool(known and known.digest) and not revision.is_touch
        await self._queue(revision)

    async def _read(self, library: str, path: Path, data: bytes) -> list[tuple[Chunk, Prepared]]:
        chunks = await self._parser.chunks(path, data)
        passages = [_passage(library, path, chunk) for chunk in chunks]
        prepared: list[Prepared] = []
        for start in range(0, len(passages), _EMBEDDED_AT_ONCE):
            if start:
                self._progress.message = f"{printable(path)} ({start / len(passages):.0%})"
                await self._commit()
            prepared += await self._store.corpus.prepare(
                passages[start : start + _EMBEDDED_AT_ONCE]
            )
        return list(zip(chunks, prepared, strict=True))

    async def _queue(self, revision: Revision) -> None:
        self._batch.append(revision)
        waited = time.monotonic() - self._committed_at
        if len(self._batch) >= _BATCH_FILES or waited >= _BATCH_SECONDS:
            await self._commit()

    async def _commit(self) -> None:
        batch, self._batch = self._batch, []
        if batch:
            await self._store.revise(batch)
        self._committed_at = time.monotonic()

    def _fail(self, path: Path, cause: str) -> None:
        self._report.failed += 1
        if len(self._report.problems) < MAX_PROBLEMS:
            self._report.problems.add(path=printable(path), cause=printable(cause))


def _passage(library: str, path: Path, chunk: Chunk) -> Passage:
    """Unlike a turn of talk it needs no neighbours, since its heading says what it is about."""
    return Passage(library, chunk.text, heading=f"{printable(path.name)} {chunk.heading}".strip())
