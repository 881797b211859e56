"""What the readers of all formats share: making one session's trace, in bounded memory."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections import OrderedDict, deque
from collections.abc import Hashable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar, TypeVar

from ferrum.services.learning.traces import commands
from ferrum.services.learning.traces.fields import Json, decoded
from ferrum.services.learning.traces.model import Call, Prompt, Trace, Usage
from ferrum.services.learning.traces.texts import Redactor

T = TypeVar("T")

# A quarter of each is kept from the start of a trace, and the rest from its end.
MOST_STEPS = 8000
MOST_BYTES = 6 * 2**20

# The characters that are kept of each text's start and end.
_PROMPT = (6000, 2000)
_ANSWER = (1500, 500)
_COMMAND = (1500, 500)
_REMARK = (300, 300)
_OUTPUT = (300, 500)
_FAILING_OUTPUT = (1000, 3000)
_MOST_EDITED = 50
_MOST_REMEMBERED = 20_000


@dataclass(slots=True)
class Step:
    content: Call | str
    """A call, or a prompt."""
    at: datetime | None
    id: Hashable = None
    size: int = 0


class Reader:
    """One session. A format's subclass is given the rows, and tells this class what happened."""

    format: ClassVar[str]
    agent: ClassVar[str] = ""

    def __init__(self, redactor: Redactor, source: str) -> None:
        self.trace = Trace(format=self.format, agent=self.agent)
        self.redactor = redactor
        self.source = source
        """Names the file, for a format whose sessions have no id."""
        self.size = 0
        self._first: list[Step] = []
        self._last: deque[Step] = deque()
        self._by_id: dict[Hashable, Step] = {}
        self._remark = ""
        self._ended_at: datetime | None = None
        self._events = 0
        self._opening = ""

    def identity(self) -> tuple[object, ...]:
        """What tells this session from all others of its format, and stays as it grows."""
        return (self.trace.session_id,) if self.trace.session_id else (self.source, self.opening)

    @property
    def opening(self) -> str:
        """Stands for the task and the first call."""
        return digest(self.trace.task, self._opening)

    def note(self, at: datetime | None = None) -> None:
        """The session has grown."""
        self._events += 1
        if at:
            self.trace.started_at = min(at, self.trace.started_at or at)
            self._ended_at = max(at, self._ended_at or at)

    def prompt(self, text: str, at: datetime | None = None) -> None:
        if text := self.redactor.text(text.strip(), *_PROMPT):
            self.note(at)
            self._remark = ""
            self._keep(Step(text, at))

    def set_task(self, text: str) -> None:
        """For a task that isn't simply the first prompt."""
        self.trace.task = self.redactor.text(text.strip(), *_PROMPT)

    def disown(self) -> None:
        """What has been read so far is another session's. Only its task is also this one's."""
        prompts = (step.content for step in self.steps() if isinstance(step.content, str))
        self.trace.task = self.trace.task or next(prompts, "")
        for steps in (self._first, self._last, self._by_id):
            steps.clear()
        self.size, self.trace.started_at = 0, None

    def say(self, text: str, at: datetime | None = None) -> None:
        if text := text.strip():
            self.note(at)
            self.trace.answer = self._remark = text

    def call(self, id: Hashable, name: str, given: Any, at: datetime | None = None) -> Call:
        """`given` is the arguments: an object, its JSON, or a tool's raw text."""
        arguments = decoded(given) or ({"input": given} if given and given != "{}" else {})
        command = commands.command_of(name, arguments)
        call = Call(
            name=self.redactor.name(name) or "unknown",
            arguments=self.redactor.arguments(arguments),
            command=self.redactor.text(command, *_COMMAND),
            remark=self.redactor.text(self._remark, *_REMARK),
            unanswered=True,
        )
        self.set_edited(call, commands.edited_by(name, arguments, command))
        self.note(at)
        self._opening = self._opening or digest(call.remark, call.name, call.arguments, str(at))
        self.trace.answer = self._remark = ""
        self._keep(Step(call, at, id))
        return call

    def set_edited(self, call: Call, paths: list[str]) -> None:
        call.edited = [self.redactor.text(path, 300) for path in paths[:_MOST_EDITED]]

    def called(self, id: Hashable) -> Call | None:
        """The latest call with this id, as some servers repeat them."""
        step = self._by_id.get(id)
        return step.content if step and isinstance(step.content, Call) else None

    def answer(
        self,
        id: Hashable,
        output: str,
        *,
        failed: bool = False,
        exit_code: int | None = None,
        at: datetime | None = None,
    ) -> bool:
        """Give a call its result. Returns whether there is such a call."""
        self.note(at)
        if (call := self.called(id)) is None:
            return False
        step = self._by_id[id]
        call.exit_code, call.unanswered = exit_code, False
        call.failed = failed or bool(exit_code)
        # A pipe can hide a failure, and some formats state none.
        unsure = call.command and (exit_code is None or "|" in call.command)
        kept = _FAILING_OUTPUT if call.failed or unsure else _OUTPUT
        call.result = self.redactor.text(output, *kept)
        if at and step.at:
            call.seconds = max(0, (at - step.at).total_seconds())
        self._weigh(step)
        return True

    def steps(self) -> list[Step]:
        return [*self._first, *self._last]

    def finish(self) -> Trace | None:
        """None if nothing happened in the session."""
        trace, redactor = self.trace, self.redactor
        for step in self.steps():
            if isinstance(step.content, Call):
                trace.calls.append(step.content)
            elif trace.task:
                trace.prompts.append(Prompt(text=step.content, after_calls=len(trace.calls)))
            else:
                trace.task = step.content
        if not (trace.task or trace.calls or trace.answer or trace.usage != Usage()):
            return None
        trace.id = f"episode-{digest(self.format, *self.identity())}"
        trace.revision = min(self._events + 1, 2**32 - 1)
        trace.answer = redactor.text(trace.answer, *_ANSWER)
        trace.folder = redactor.text(trace.real_folder, 1000)
        for name in ("agent", "model", "session_id", "domain"):
            setattr(trace, name, redactor.name(getattr(trace, name)))
        if trace.started_at and self._ended_at and not trace.seconds:
            trace.seconds = (self._ended_at - trace.started_at).total_seconds()
        trace.outcome, trace.test_result = commands.outcome_of(trace.calls)
        return trace

    def _keep(self, step: Step) -> None:
        early = len(self._first) < MOST_STEPS // 4 and self.size < MOST_BYTES // 4
        (self._first if early and not self._last else self._last).append(step)
        if isinstance(step.content, Call):
            self._by_id[step.id] = step
        self._weigh(step)

    def _weigh(self, step: Step) -> None:
        size = len(ascii(step.content))
        self.size += size - step.size
        step.size = size
        while len(self._last) > 1 and (
            self.size > MOST_BYTES or len(self._first) + len(self._last) > MOST_STEPS
        ):
            oldest = self._last.popleft()
            self.size -= oldest.size
            self.trace.omitted_calls += isinstance(oldest.content, Call)
            if self._by_id.get(oldest.id) is oldest:
                del self._by_id[oldest.id]


class LineReader(Reader, ABC):
    """For a format with a row for each event."""

    @staticmethod
    @abstractmethod
    def recognizes(row: Json) -> bool: ...

    @staticmethod
    @abstractmethod
    def session_of(row: Json) -> str:
        """Which of a file's sessions the row is of. Empty for that of the row before."""

    @abstractmethod
    def add(self, row: Json) -> bool:
        """Returns whether the row was of any use."""


class DocumentReader(Reader, ABC):
    """For a format that is one object, whose long lists come an item at a time."""

    lists: ClassVar[tuple[str, ...]]

    @abstractmethod
    def add_item(self, key: str, item: Json) -> bool:
        """Returns whether the item was of any use."""

    @abstractmethod
    def add_rest(self, root: Json) -> bool:
        """Returns whether the document is of this format at all. Its end may be missing."""


class Recent(OrderedDict[str, T]):
    """Forgets its oldest entries."""

    def __setitem__(self, key: str, value: T) -> None:
        super().__setitem__(key, value)
        if len(self) > _MOST_REMEMBERED:
            self.popitem(last=False)


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]
