"""What episodes have in common: a failure, or steps that work. Each can become a lesson."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ferrum.api.learning.v1 import lessons_pb2 as pb
from ferrum.services.learning.dreaming.stumbles import (
    Stumble,
    digest,
    edited_paths,
    is_a_step,
    spelled_out,
)
from ferrum.services.learning.lessons.screening import in_a_line, is_safe
from ferrum.services.learning.lessons.wording import code
from ferrum.services.learning.traces import Outcome, Trace

_MAX_EXAMPLE = 400
_LONGEST_SKILL = 4
_MAX_SKILLS = 5


@dataclass(frozen=True)
class Pattern:
    """One failure, in one episode or more."""

    stumbles: Sequence[Stumble]
    """Those with the usual remedy first, and those with none last."""

    @property
    def first(self) -> Stumble:
        return self.stumbles[0]

    @property
    def is_repeated(self) -> bool:
        return _are_several(stumble.trace for stumble in self.stumbles)

    @property
    def teaches(self) -> bool:
        """A task that once failed its own tests to the end shows only that it was hard."""
        first = self.first
        own = bool(first.action) and not (first.is_command or first.is_regression)
        return self.is_repeated or first.mended or not own

    @property
    def episodes(self) -> list[str]:
        return [stumble.trace.id for stumble in self.stumbles]

    def as_repeated(self) -> pb.RepeatedFailure:
        first = self.first
        return pb.RepeatedFailure(
            action=first.action, failure=first.failure, episodes=self.episodes, remedy=first.remedy
        )

    def plain_text(self) -> str:
        """The lesson that takes no model. One failure, or an edit that mended it, makes none."""
        first = self.first
        if not self.is_repeated:
            return ""
        if not first.action:
            return f"The user has said more than once: “{first.failure}”"
        if first.is_regression:
            return f"Earlier changes broke {code(first.action)}, which said: “{first.failure}”"
        if first.commands or first.retry:
            return f"{code(first.action)} has failed with “{first.failure}”; {first.remedy} worked."
        return ""

    def lesson(self, text: str, author: str) -> pb.Lesson:
        """It gets a scope wider than like tasks only if it recurs, or broke another test."""
        first = self.first
        about_commands = first.is_command and bool(first.commands or first.retry or not first.paths)
        paths = [path for stumble in self.stumbles for path in stumble.paths]
        kind = pb.LESSON_KIND_COMMAND if about_commands else pb.LESSON_KIND_RULE
        lesson = _drawn_from([stumble.trace for stumble in self.stumbles], kind, text, paths)
        lesson.author = author
        if about_commands or not first.action:
            lesson.scope.everywhere = self.is_repeated or not first.action
        if lesson.scope.everywhere or not (self.is_repeated or first.is_regression):
            del lesson.scope.paths[:], lesson.scope.domains[:]
        elif first.is_regression:
            examples = [stumble.mending for stumble in self.stumbles if stumble.mending]
            fit = [one for one in examples if len(one) <= _MAX_EXAMPLE and is_safe(one)]
            lesson.example = min(fit, key=len, default="")
            # An assertion says what was expected, where a crash doesn't.
            said = (one.failure for one in self.stumbles)
            told = [one for one in said if one.lower().startswith("assert") and is_safe(one)]
            lesson.failure = told[0] if told and author else ""
        return lesson


def patterns_of(stumbles: Iterable[Stumble]) -> list[Pattern]:
    """Those that promise most come first."""
    groups = defaultdict(list)
    for stumble in stumbles:
        groups[stumble.signature].append(stumble)
    patterns = []
    for group in groups.values():
        usual = Counter(stumble.remedy for stumble in group if stumble.mended)
        patterns.append(Pattern(sorted(group, key=lambda one: -usual[one.remedy])))
    return sorted(
        patterns, key=lambda p: (-len(p.stumbles), not p.first.is_regression, not p.first.mended)
    )


def skills_in(traces: Iterable[Trace]) -> Iterator[tuple[str, pb.Lesson]]:
    """The longest runs of commands that several passing episodes share, each with its signature."""
    users: dict[tuple[str, ...], list[Trace]] = defaultdict(list)
    for trace in (trace for trace in traces if trace.outcome is Outcome.PASSED):
        steps = [*dict.fromkeys(c.command for c in spelled_out(trace.calls) if is_a_step(c))]
        for length in range(2, _LONGEST_SKILL + 1):
            for start in range(len(steps) - length + 1):
                users[tuple(steps[start : start + length])].append(trace)
    chosen: list[tuple[str, ...]] = []
    for run in sorted(users, key=lambda run: (-len(run), -len(users[run]))):
        if _are_several(users[run]) and all(len({*run} & {*other}) < 2 for other in chosen):
            chosen.append(run)
    for run in chosen[:_MAX_SKILLS]:
        sources = users[run]
        text = f"For work like “{title_of(sources[0], 80)}”, run {', then '.join(map(code, run))}."
        paths = [path for one in sources for path in edited_paths(one, spelled_out(one.calls))]
        yield digest("skill", *run), _drawn_from(sources, pb.LESSON_KIND_SKILL, text, paths)


def title_of(trace: Trace, length: int = 200) -> str:
    return in_a_line(trace.task, length)


def _are_several(traces: Iterable[Trace]) -> bool:
    """One session may have been imported in two formats."""
    return len({(one.session_id or one.id, one.subagent) for one in traces}) > 1


def _drawn_from(
    traces: Sequence[Trace], kind: pb.LessonKind.ValueType, text: str, paths: Sequence[str]
) -> pb.Lesson:
    scope = pb.Scope(
        tasks=dict.fromkeys(map(title_of, traces)),
        paths=[in_a_line(path) for path, _ in Counter(paths).most_common()],
        domains=dict.fromkeys(in_a_line(trace.domain) for trace in traces if trace.domain),
    )
    episodes = [trace.id for trace in traces]
    return pb.Lesson(
        kind=kind, text=text, state=pb.LESSON_STATE_TRIAL, scope=scope, episodes=episodes
    )
