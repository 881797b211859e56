"""One dream: replay episodes, draw lessons from them, and report it in the journal."""

import asyncio
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

from ferrum.api.common.v1.progress_pb2 import Progress
from ferrum.api.learning.v1 import lessons_pb2 as pb
from ferrum.api.memory.v1.memory_pb2 import Episode, EpisodePriority
from ferrum.api.metering.v1.metering_pb2 import UNIT_USD
from ferrum.client import FerrumError, InvalidArgumentError, NotFoundError
from ferrum.engines.caps import charged_as
from ferrum.services.learning import episodes
from ferrum.services.learning.dreaming.merging import may_be_reworded, shelve
from ferrum.services.learning.dreaming.patterns import Pattern, patterns_of, skills_in, title_of
from ferrum.services.learning.dreaming.reflection import Reflector, is_a_hindrance, is_grounded
from ferrum.services.learning.dreaming.stumbles import Stumble, stumbles_in
from ferrum.services.learning.lessons.library import Library
from ferrum.services.learning.lessons.screening import in_a_line, is_safe
from ferrum.services.learning.lessons.shelf import Shelf
from ferrum.services.learning.lessons.wording import code, escaped
from ferrum.services.learning.traces import Redactor, Trace

_EPISODES = 20
_DRAWS = 1000
_FADING = 0.1
"""What a replay leaves of an episode's priority, so that the next dream turns to others."""
_MAX_REFLECTIONS = 10
_MAX_REPEATED = 20
_MAX_EARLIER = 5
_MAX_ACCOUNTS = 3
_MAX_SESSION_ENTRIES = 500


class Dream:
    def __init__(
        self, id: str, library: Library, request: pb.DreamRequest, redactor: Redactor
    ) -> None:
        if request.no_model and request.model:
            raise InvalidArgumentError("give either `model` or `no_model`", field="model")
        if request.budget and not re.fullmatch(r"[0-9]*\.?[0-9]+", request.budget):
            message = f"{request.budget!r} is no amount of dollars, such as 0.50"
            raise InvalidArgumentError(message, field="budget")
        self.progress = Progress(message="replaying episodes")
        self._id, self._library, self._request, self._redactor = id, library, request, redactor
        self._memory, self._where = library.ferrum.memory, library.where
        self._report = pb.DreamReport()
        self._reflector: Reflector | None = None
        self._reflections = 0

    async def run(self) -> pb.DreamReport:
        await self._find_a_model()
        priorities = await self._choose()
        traces = await self._fetch(priorities)
        stumbles = await asyncio.to_thread(_stumbles_in, traces)
        known = await self._library.visit(partial(_sightings, stumbles))
        patterns = patterns_of([*stumbles, *await self._earlier(known, priorities)])
        await self._note([one for one in stumbles if one.trace.id not in known[one.signature]])
        self.progress.total = len(patterns)
        for pattern in patterns:
            await self._learn(pattern, known[pattern.first.signature])
            self.progress.done += 1
        for signature, skill in skills_in(traces):
            if self._admits(skill.text):
                await self._library.visit(
                    partial(shelve, signature=signature, found=skill, report=self._report)
                )
        await self._conclude({trace.id: priorities[trace.id] for trace in traces}, patterns)
        return self._report

    async def _find_a_model(self) -> None:
        request = self._request
        if request.no_model:
            return
        ferrum, labels = charged_as(self._library.ferrum, self._id)
        try:
            self._reflector = await Reflector.open(ferrum, request.model, labels.task)
        except FerrumError as error:
            if request.model:
                raise
            self._report.notes.append(f"No model reflected: {error}")
            return
        if request.budget:
            await ferrum.metering.set_budget(labels=labels, unit=UNIT_USD, limit=request.budget)

    async def _choose(self) -> dict[str, float]:
        """The ids of the episodes to replay, with their priorities."""
        wanted, run_id = self._request.episodes or _EPISODES, self._request.run_id
        found: list[Episode] = []
        token = ""
        while run_id:
            page = await self._memory.list_episodes(
                run_id=run_id, limit=200, page_token=token, **self._where
            )
            found += page.episodes
            if not (token := page.next_page_token):
                break
        found.sort(key=lambda episode: -episode.priority)
        drawn = await self._memory.replay_episodes(limit=_DRAWS, **self._where)
        found += [sample.episode for sample in drawn.samples]
        # Draws are with replacement, so they may miss some even where there is room for all.
        while drawn.samples and len({episode.id for episode in found}) < wanted:
            page = await self._memory.list_episodes(limit=200, page_token=token, **self._where)
            found += page.episodes
            if not (token := page.next_page_token):
                break
        priorities = {episode.id: episode.priority for episode in found}
        return dict(islice(priorities.items(), wanted))

    async def _fetch(self, ids: Iterable[str]) -> list[Trace]:
        traces = []
        for id in ids:
            with suppress(NotFoundError):
                item = await episodes.fetch(self._memory, id, **self._where)
                traces.append(await asyncio.to_thread(episodes.to_trace, item, self._redactor))
        return traces

    async def _earlier(
        self, known: dict[str, dict[str, bool]], replayed: Iterable[str]
    ) -> list[Stumble]:
        """The same failures in episodes that earlier dreams replayed."""
        ids = {id for seen in known.values() for id in islice(seen, _MAX_EARLIER)}
        traces = await self._fetch(sorted(ids.difference(replayed)))
        return [one for one in _stumbles_in(traces) if one.signature in known]

    async def _note(self, stumbles: Sequence[Stumble]) -> None:
        """What was tried goes through the dream's working session into memory, once."""
        accounts: dict[str, list[str]] = {}
        for stumble in stumbles:
            opening = f"In episode {stumble.trace.id}, “{title_of(stumble.trace)}”:"
            accounts.setdefault(stumble.trace.id, [opening]).append(stumble.account)
        if not accounts:
            return
        await self._memory.open_session(session_id=self._id, title="A dream", **self._where)
        for parts in islice(accounts.values(), _MAX_SESSION_ENTRIES):
            text = " ".join(parts[: 1 + _MAX_ACCOUNTS])
            await self._memory.append_to_session(
                session_id=self._id, text=text, kind="experience", **self._where
            )
        await self._memory.close_session(session_id=self._id, **self._where)

    async def _learn(self, pattern: Pattern, seen: dict[str, bool]) -> None:
        """Each pattern is committed by itself, so a dream that is stopped keeps what it has."""
        signature = pattern.first.signature
        text = None
        is_new = any(id not in seen for id in pattern.episodes)
        if not is_new and pattern.plain_text():
            # An episode that was seen may have grown since, and show the remedy only now.
            is_new = not await self._lesson_about(signature)
        if self._reflector and pattern.teaches and not all(map(seen.get, pattern.episodes)):
            known = await self._lesson_about(signature)
            text = await self._reflect(pattern) if not known or may_be_reworded(known) else None
        if not is_new and text is None:
            return
        if text and self._admits(text, grounded=is_grounded(text, pattern)):
            found = pattern.lesson(text, self._report.model)
        else:
            plain = pattern.plain_text()
            found = pattern.lesson(in_a_line(plain) if plain and self._admits(plain) else "", "")

        def keep(shelf: Shelf) -> None:
            shelve(shelf, signature, found, self._report)
            for id in pattern.episodes:
                shelf.insert("sightings", signature=signature, episode=id, reflected=False)
            if text is not None:
                shelf.update("sightings", {"signature": signature}, reflected=True)

        await self._library.visit(keep)

    async def _lesson_about(self, signature: str) -> pb.Lesson | None:
        return await self._library.visit(lambda shelf: shelf.about(signature))

    async def _reflect(self, pattern: Pattern) -> str | None:
        """None leaves the pattern to a later dream."""
        assert self._reflector
        self.progress.message = f"reflecting on {pattern.first.action or 'a correction'}"
        self._reflections += 1
        try:
            if self._reflections <= _MAX_REFLECTIONS:
                text = await self._reflector.lesson_from(pattern)
                self._report.model = self._reflector.model
                return text
            why = f"A dream reflects on {_MAX_REFLECTIONS} failures; the next takes up the rest."
        except FerrumError as error:
            why = f"The model's part was cut short: {error}"
            self._report.hindrance = str(error) if is_a_hindrance(error) else ""
        self._report.notes.append(why)
        self._reflector = None
        return None

    def _admits(self, text: str, *, grounded: bool = True) -> bool:
        admitted = grounded and is_safe(text)
        if not admitted:
            self._report.withheld += 1
        return admitted

    async def _conclude(self, priorities: dict[str, float], patterns: Sequence[Pattern]) -> None:
        report = self._report
        if faded := [EpisodePriority(id=id, priority=p * _FADING) for id, p in priorities.items()]:
            with suppress(NotFoundError):
                await self._memory.prioritize_episodes(priorities=faded, **self._where)
        if session_id := self._request.session_id:
            try:
                await self._memory.close_session(session_id=session_id, **self._where)
            except FerrumError as error:
                report.notes.append(f"The session wasn't closed: {error}")
        repeated = [pattern.as_repeated() for pattern in patterns if pattern.is_repeated]
        report.repeated_failures.extend(repeated[:_MAX_REPEATED])
        report.episodes = len(priorities)
        report.summary = (
            f"Episodes replayed: {report.episodes}. Repeated failures: {len(repeated)}. "
            f"Lessons: {len(report.added)} new, {len(report.merged)} merged, "
            f"{report.withheld} withheld."
        )

        def write_down(shelf: Shelf) -> None:
            shelf.set(dream="\n".join(_account(report)))
            report.journal = str(self._library.journal(shelf))

        await self._library.visit(write_down)


def _stumbles_in(traces: Iterable[Trace]) -> list[Stumble]:
    return [stumble for trace in traces for stumble in stumbles_in(trace)]


def _sightings(stumbles: Iterable[Stumble], shelf: Shelf) -> dict[str, dict[str, bool]]:
    """By signature, the episodes in which it was seen, and whether a model reflected on each."""
    return {
        signature: {r.episode: r.reflected for r in shelf.rows("sightings", signature=signature)}
        for signature in {stumble.signature for stumble in stumbles}
    }


def _account(report: pb.DreamReport) -> Iterator[str]:
    model = code(report.model) if report.model else "no model"
    yield f"{time.strftime('%Y-%m-%d %H:%M UTC', time.gmtime())}, with {model}. {report.summary}"
    if report.repeated_failures:
        yield ""
    for one in report.repeated_failures:
        what = f"{code(one.action)} failed with" if one.action else "The user said"
        remedy = f" It was mended by {escaped(one.remedy)}." if one.remedy else ""
        yield f"- In {len(one.episodes)} episodes: {what} {code(one.failure)}.{remedy}"
