"""Bringing libraries up to date with their files."""

import asyncio
import hashlib
import time
from collections.abc import Sequence
from contextlib import aclosing
from pathlib import Path
from typing import NamedTuple

from ferrum.api.common.v1.progress_pb2 import Progress
from ferrum.api.knowledge.v1 import knowledge_pb2 as pb
from ferrum.client import InvalidArgumentError
from ferrum.core.text import printable
from ferrum.engines.retrieval import Passage, Prepared
from ferrum.services.knowledge.chunks import Chunk, UnreadableError
from ferrum.services.knowledge.documents import NoDocumentError, load, stamp_of
from ferrum.services.knowledge.parser import Parser
from ferrum.services.knowledge.reach import Reach, View
from ferrum.services.knowledge.sources import Kind, Source, Survey, is_under
from ferrum.services.knowledge.store import Revision, State, Store

MAX_PROBLEMS = 50
_BATCH_FILES = 50
_BATCH_SECONDS = 1.0
_EMBEDDED_AT_ONCE = 32
_STILL_UNREADABLE = (
    "files that failed before and haven't changed were skipped; see `ferrum kb list`"
)


class _File(NamedTuple):
    """One that has to be read."""

    library: str
    path: Path
    stamp: str
    known: State | None


class Indexing:
    """One add or sync. It commits as it goes, and the next does whatever this one didn't."""

    def __init__(self, store: Store, reach: Reach, progress: Progress) -> None:
        self._store = store
        self._reach = reach
        self._progress = progress
        self._parser = Parser()
        self._report = pb.Report()
        self._notes: list[str] = []
        self._named: set[Path] = set()
        self._replaced = False
        self._batch: list[Revision] = []
        self._committed_at = time.monotonic()

    async def add(self, source: Source) -> pb.Report:
        """Raises InvalidArgumentError for a file that can't be read, and then changes nothing."""
        if source.kind == Kind.FILE:
            await self._add_file(source)
        else:
            await self._store.add_source(source)
            await self._follow(View(frozenset({source.library}), (source.path,)), retry=True)
        return await self._finish()

    async def sync(self, view: View) -> pb.Report:
        await self._follow(view, retry=False)
        if not await self._store.sources(view):
            self._notes = ["there is nothing to sync; add a folder with `ferrum kb add`"]
        return await self._finish()

    async def _add_file(self, source: Source) -> None:
        library, path = source.library, source.path
        self._progress.total, self._progress.message = 1, printable(path)
        known = (await self._store.states(library)).get(path)
        try:
            async with aclosing(self._parser):
                revision = await self._revised(_File(library, path, stamp_of(path.stat()), known))
        except (OSError, UnreadableError) as error:
            message = f"{printable(path)} wasn't added: {_cause(error)}"
            raise InvalidArgumentError(message, field="path") from error
        await self._store.add_source(source)
        await self._queue(revision, known)

    async def _follow(self, view: View, *, retry: bool) -> None:
        """Follow the sources in `view` that the caller may touch.

        With `retry`, files that failed are read again even if they haven't changed.
        """
        self._progress.message = "looking for files"
        sources = await self._store.sources(View(view.libraries))
        files = []
        for library in dict.fromkeys(source.library for source in sources):
            its_sources = [source for source in sources if source.library == library]
            files += await self._plan(its_sources, view, retry=retry)
        self._progress.total = len(files)
        async with aclosing(self._parser):
            for done, file in enumerate(files):
                self._progress.done, self._progress.message = done, printable(file.path)
                await self._update(file)

    async def _finish(self) -> pb.Report:
        await self._commit()
        if self._replaced:
            await self._store.database.scrub()
        self._report.note = "; ".join(dict.fromkeys(self._notes))
        return self._report

    async def _plan(self, sources: Sequence[Source], view: View, *, retry: bool) -> list[_File]:
        """Drop what is gone from one library, and give the files that have to be read."""
        library = sources[0].library
        excluded = {source.path for source in sources if source.kind == Kind.EXCLUDED}
        followed = [source for source in sources if source.path not in excluded]
        chosen = [one for one in followed if view.roots is None or is_under(one.path, view.roots)]
        reached = [source for source in chosen if self._reach.touches(source.path)]
        if len(reached) < len(chosen):
            self._notes.append("sources outside the roots were left for `ferrum kb sync`")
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
                await self._queue(Revision(library, path, None), states[path])
        files = []
        for path, stamp in sorted(survey.files.items()):
            known = states.get(path)
            if not (known and stamp and stamp == known.stamp) or (known.problem and retry):
                files.append(_File(library, path, stamp, known))
            elif known.problem:
                self._report.skipped += 1
                self._notes.append(_STILL_UNREADABLE)
            else:
                self._report.unchanged += 1
        return files

    async def _update(self, file: _File) -> None:
        library, path, stamp, known = file
        try:
            revision = await self._revised(file)
        except OSError as error:  # it may pass, so what was indexed stays
            self._fail(path, _cause(error))
            return
        except UnreadableError as error:
            if isinstance(error, NoDocumentError) and path not in self._named:
                self._report.skipped += 1
                if not known:
                    return
                revision = Revision(library, path, None)
            else:
                self._fail(path, _cause(error))
                revision = Revision(library, path, State(stamp, "", _cause(error)), [])
        await self._queue(revision, known)

    async def _revised(self, file: _File) -> Revision:
        """Raises UnreadableError or OSError."""
        library, path, stamp, known = file
        data = await asyncio.to_thread(load, path)
        state = State(stamp, hashlib.sha256(data).hexdigest())
        if known and known.digest == state.digest:
            self._report.unchanged += 1
            return Revision(library, path, state)
        chunks = await self._read(library, path, data)
        if known:
            self._report.updated += 1
        else:
            self._report.added += 1
        return Revision(library, path, state, chunks)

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

    async def _queue(self, revision: Revision, known: State | None) -> None:
        if known and known.digest and not revision.is_touch:
            self._replaced = True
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


def _cause(error: OSError | UnreadableError) -> str:
    return printable((isinstance(error, OSError) and error.strerror) or str(error))


def _passage(library: str, path: Path, chunk: Chunk) -> Passage:
    """Unlike a turn of talk it needs no neighbours, since its heading says what it is about."""
    return Passage(library, chunk.text, heading=f"{printable(path.name)} {chunk.heading}".strip())
