"""The process that analyses. It reads a job, and writes each file's path and then the result."""

import gc
import pickle
import sys
from collections import Counter
from hashlib import sha256

from ferrum.api.review.v1 import review_pb2 as pb
from ferrum.core.text import printable
from ferrum.services.review.engine.analysis import Analysis
from ferrum.services.review.engine.findings import Hit
from ferrum.services.review.engine.listing import Listings
from ferrum.services.review.engine.project import Project
from ferrum.services.review.job import Job, Result
from ferrum.services.review.languages import LANGUAGES, RULES, language_of
from ferrum.services.review.reports.words import category_named

_AROUND, _MAX_FRAME = 2, 8
_RECURSION = 10_000


def main() -> None:
    sys.setrecursionlimit(_RECURSION)
    # Nodes come and go by the million, and hardly any is in a cycle.
    gc.freeze()
    gc.set_threshold(200_000, 50, 100)
    job, result = pickle.load(sys.stdin.buffer), Result()
    for language in LANGUAGES:
        paths = [path for path in job.paths if language_of(path) is language]
        _analyse(job, Project(job.top, paths, language), result)
    _send(result)


def _analyse(job: Job, project: Project, result: Result) -> None:
    outcome = Analysis(project, job.targets, _send).run()
    secrets = [hit.place for hit in outcome.secrets]
    listings, seen = Listings(project, secrets), Counter[str]()
    touched, outside = set(outcome.hits), set(outcome.outside)
    wanted = [hit for hit in (*touched, *outcome.untouched, *outside) if hit.rule in job.rules]
    # Findings on equal lines are numbered, those that aren't shown too and a change's own last.
    # Otherwise a new one would take the number by which a baseline knows an old one.
    for hit in sorted(
        wanted, key=lambda hit: (hit.place.path, hit in touched, hit.place, hit.rule)
    ):
        severity = hit.severity or 0
        result.below_severity += severity < job.severity and hit in touched
        if severity < min(job.severity, pb.SEVERITY_LOW):
            continue
        _send(hit.place.path)
        finding = _finding(hit, listings, seen)
        if severity >= job.severity and hit not in outside:
            result.findings.append(finding.SerializeToString())
            if hit not in touched:
                result.untouched.add(finding.fingerprint)
    result.notes += outcome.notes
    result.secrets += secrets
    result.problems += outcome.problems
    result.lines += outcome.lines
    result.suppressed += outcome.suppressed


def _finding(hit: Hit, listings: Listings, seen: Counter[str]) -> pb.Finding:
    place, rule = hit.place, RULES[hit.rule]
    listing = listings.of(place.path)
    first = max(1, place.line - _AROUND)
    last = min(len(listing), place.end_line + _AROUND, first + _MAX_FRAME - 1)
    column, end_column = listing.columns(place)
    # Of the masked line, or else a secret could be guessed from it.
    gist = f"{rule.id}\0{place.path}\0{''.join(listing.line(place.line).split())}"
    seen[gist] += 1
    finding = pb.Finding(
        rule=rule.id,
        category=category_named(rule.category),
        severity=pb.Severity.ValueType(hit.severity or 0),
        path=printable(place.path),
        line=place.line,
        column=column,
        end_line=place.end_line,
        end_column=end_column,
        cwe=rule.cwe,
        message=printable(hit.message),
        frame=map(listing.line, range(first, last + 1)),
        frame_line=first,
        fingerprint=f"{sha256(printable(gist).encode()).hexdigest()[:16]}:{seen[gist]}",
    )
    for step in hit.flow:
        at, ends = step.place, step is hit.flow[-1]
        if ends or not finding.flow or (at.path, at.line) != _where(finding.flow[-1]):
            code = listings.of(at.path).line(at.line).strip()
            finding.flow.add(path=printable(at.path), line=at.line, note=step.note, code=code)
    return finding


def _where(step: pb.Step) -> tuple[str, int]:
    return step.path, step.line


def _send(message: str | Result) -> None:
    data = pickle.dumps(message)
    sys.stdout.buffer.write(len(data).to_bytes(4) + data)
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
