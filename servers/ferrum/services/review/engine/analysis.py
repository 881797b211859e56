"""One pass over a project in one language."""

import re
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ferrum.services.review.engine.duplication import Duplicates
from ferrum.services.review.engine.findings import Hit, Problem
from ferrum.services.review.engine.language import Silence
from ferrum.services.review.engine.project import Project
from ferrum.services.review.engine.rules import Severity
from ferrum.services.review.engine.source import MAX_DEPTH, Source, line_of
from ferrum.services.review.engine.suppression import is_silenced, silences_in

Targets = Mapping[str, Sequence[range] | None]
"""The files under review, each with its changed lines; None for all of them."""

FAULT = "the analysis failed on it, which is a fault of Ferrum's"

_GENERATED = re.compile(
    rb"@(?:[\w.]+\.)?generated\b|do not edit\b|generated (?:by|from) "
    rb"|(?<!todo )(?:auto|automatically|mechanically|machine)[ -]?generated"
)
_HEAD = 3000


@dataclass
class Outcome:
    hits: list[Hit] = field(default_factory=list)
    """Each with its severity."""
    untouched: list[Hit] = field(default_factory=list)
    """In a changed file, but on no changed line. The change may still have caused them."""
    outside: list[Hit] = field(default_factory=list)
    """Not for the report, but in a file that has some of those above."""
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    secrets: list[Hit] = field(default_factory=list)
    """Those that are silenced or out of scope too."""
    lines: int = 0
    suppressed: int = 0


class Analysis:
    def __init__(self, project: Project, targets: Targets, begin: Callable[[str], None]) -> None:
        """`begin` is told of each file before any work on it."""
        self._project, self._targets, self._begin = project, targets, begin
        self._language = project.language
        self._silences: dict[str, list[Silence]] = {}
        self._known = {name for rule in self._language.rules.values() for name in rule.names}
        self._outcome = Outcome()

    def run(self) -> Outcome:
        outcome = self._outcome
        hits: dict[tuple[str, str, int], Hit] = {}  # the worst of each rule on each line
        for found in self._check():
            if isinstance(found, Problem):
                if found.path in self._targets:
                    outcome.problems.append(found)
                continue
            if found.secret:
                outcome.secrets.append(found)
            hit, key = self._weighed(found), (found.rule, found.place.path, found.place.line)
            hits[key] = max(hits.get(key, hit), hit, key=self._rank)
        paths = {hit.place.path for hit in hits.values() if self._is_in_scope(hit)}
        for hit in (hit for hit in hits.values() if hit.place.path in paths):
            if self._is_silenced(hit):
                outcome.suppressed += self._is_touched(hit)
            elif self._is_touched(hit):
                outcome.hits.append(hit)
            else:
                (outcome.untouched if self._is_in_scope(hit) else outcome.outside).append(hit)
        unreadable = self._project.unreadable
        outcome.problems += [unreadable[path] for path in unreadable.keys() & self._targets.keys()]
        return outcome

    def _check(self) -> Iterator[Hit | Problem]:
        project = self._project
        checker = self._language.checker(project, self._targets)
        duplicates = Duplicates(self._language)
        for path in project.paths:
            self._begin(path)
            try:
                if path not in self._targets:
                    yield from checker.follow(path)
                    continue
                source = project.parse(path)
                yield from self._take_stock(source)
                # Nobody mends generated code, but it can be attacked.
                generated = _is_generated(source.data[:_HEAD].lower())
                found = list(checker.check(path, only_security=generated))
                if not generated:
                    found += duplicates.check(source)
                if found:
                    project.secrets_in(path)  # now, while its tree is at hand
                yield from found
            except RecursionError:
                yield Problem(path, 0, "analysed in part: its code is nested too deeply")
            except Exception as error:  # one file's trouble must not cost the others their review
                at = traceback.extract_tb(error.__traceback__)[-1]
                yield Problem(path, 0, f"{FAULT}: {type(error).__name__} in {at.name}")

    def _take_stock(self, source: Source) -> Iterable[Problem]:
        self._outcome.lines += source.line_count
        self._silences[source.path] = list(silences_in(source, self._language))
        self._outcome.notes += [
            f"{source.path}:{one.first_line} silences {name}, which is no rule."
            for one in self._silences[source.path]
            for name in sorted(one.names - self._known)
        ]
        if error := source.first_error():
            message = "analysed as far as it parses: there is a syntax error, or unknown syntax"
            yield Problem(source.path, line_of(error), message)
        if source.too_deep:
            message = f"analysed in part: it is nested deeper than the limit of {MAX_DEPTH} levels"
            yield Problem(source.path, line_of(source.too_deep), message)

    def _rank(self, hit: Hit) -> tuple[bool, int]:
        return self._is_in_scope(hit), hit.severity or 0

    def _is_in_scope(self, hit: Hit) -> bool:
        return self._is_touched(hit) or (hit.place.path in self._targets and not hit.flow)

    def _is_touched(self, hit: Hit) -> bool:
        for place in (hit.place, *(step.place for step in hit.flow)):
            changes = self._targets.get(place.path, ())
            if changes is None or any(
                lines.start <= place.end_line and place.line < lines.stop for lines in changes
            ):
                return True
        return False

    def _weighed(self, hit: Hit) -> Hit:
        """With its severity, which for a flaw in a test is `info`: nobody attacks one."""
        rule = self._language.rules[hit.rule]
        idle = (
            rule.category == "security"
            and not hit.secret
            and self._language.is_test(hit.place.path)
        )
        return replace(hit, severity=Severity.INFO if idle else hit.severity or rule.severity)

    def _is_silenced(self, hit: Hit) -> bool:
        if (path := hit.place.path) not in self._silences:
            self._silences[path] = list(silences_in(self._project.parse(path), self._language))
        return is_silenced(self._language.rules[hit.rule], hit.place.line, self._silences[path])


def _is_generated(head: bytes) -> bool:
    return (b"generated" in head or b"not edit" in head) and bool(_GENERATED.search(head))
