"""A review and its rules, for the terminal."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from textwrap import fill, indent

import click

from ferrum.api.review.v1 import review_pb2 as pb
from ferrum.cli.common.annotations import annotation, disarmed
from ferrum.cli.common.tables import table
from ferrum.services.review.reports.words import category_name, plain, severity_name, whose

_COLOURS = {pb.SEVERITY_CRITICAL: "red", pb.SEVERITY_HIGH: "red", pb.SEVERITY_MEDIUM: "yellow"}
_LEVELS = {pb.SEVERITY_CRITICAL: "error", pb.SEVERITY_HIGH: "error", pb.SEVERITY_MEDIUM: "warning"}


def text(review: pb.ReviewCodeResponse, top: Path) -> str:
    """A rule's fix is given once, with the first of its findings."""
    fixes = {rule.id: rule.fix for rule in review.rules}
    parts = ["\n".join(_finding(one, fixes.pop(one.rule, ""), top)) for one in review.findings]
    parts += ["\n".join(f"{_place(one, top)}: {one.message}" for one in review.problems)]
    parts += ["\n".join(map(plain, [*review.notes, review.summary]))]
    return disarmed("\n\n".join(filter(None, parts)))


def annotations(review: pb.ReviewCodeResponse) -> str:
    return "\n".join(
        annotation(_LEVELS.get(one.severity, "notice"), one.rule, one.path, one.line, one.message)
        for one in review.findings
    )


def rules(listed: Sequence[pb.Rule]) -> str:
    if not any(rule.explanation for rule in listed):
        rows = [
            [one.id, category_name(one.category), severity_name(one.severity), one.title]
            for one in listed
        ]
        lines = table(["rule", "category", "severity", "finds"], rows, texts=4)
        return "\n".join(lines)
    return "\n\n".join(
        f"{click.style(rule.id, bold=True)}: {rule.title} "
        f"({severity_name(rule.severity)}, CWE-{rule.cwe})\n\n"
        f"{fill(rule.explanation, 100)}\n\n{indent(rule.fires, '    ')}\n"
        f"{fill(rule.fix, 100)}\n\n{indent(rule.quiet, '    ').rstrip()}"
        for rule in listed
    )


def _finding(finding: pb.Finding, fix: str, top: Path) -> Iterator[str]:
    severity = click.style(severity_name(finding.severity), fg=_COLOURS.get(finding.severity))
    label = click.style(f"{finding.rule} (CWE-{finding.cwe})", bold=True)
    yield f"{severity} {label} {_place(finding, top)}:{finding.column}"
    yield f"  {plain(finding.message)}"
    width = len(str(finding.frame_line + len(finding.frame)))
    for number, code in enumerate(finding.frame, finding.frame_line):
        is_it = finding.line <= number <= finding.end_line
        line = f"  {'>' if is_it else ' '} {number:>{width}} | {plain(code)}".rstrip()
        yield click.style(line, dim=not is_it)
    for number, step in enumerate(finding.flow if len(finding.flow) > 1 else (), 1):
        yield f"  {number}. {_place(step, top)}: {plain(step.note)}"
    if fix:
        yield _wrapped(f"Fix: {fix}")
    if finding.HasField("opinion"):
        opinion = finding.opinion
        cited = ", ".join(_place(step, top) for step in opinion.evidence)
        words = f"{whose(opinion)}: {opinion.explanation} Fix: {opinion.fix}"
        yield click.style(_wrapped(f"{words} See {cited}." if cited else words, "  | "), fg="cyan")


def _wrapped(words: str, margin: str = "  ") -> str:
    return fill(plain(words), 100, initial_indent=margin, subsequent_indent=margin)


def _place(where: pb.Finding | pb.Step | pb.Problem, top: Path) -> str:
    """From the working folder, so that a terminal can open it."""
    path = str(top / where.path)
    with suppress(OSError, ValueError):
        path = min(os.path.relpath(path), path, key=len)
    shown = plain(f"./{path}" if path.lstrip().startswith("::") else path)
    return f"{shown}:{where.line}" if where.line else shown
