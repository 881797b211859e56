"""The report as Markdown. Nothing from the code or a model becomes markup, a link or a mention."""

import re
from collections.abc import Iterator, Mapping

from ferrum.api.review.v1 import review_pb2 as pb
from ferrum.services.review.reports.words import place, plain, severity_name, whose

_SPAN_OR_SIGN = re.compile(r"`([^`]+)`|([\\`*_\[\]<>|~$!])|([@#&]|:(?=\w|//)|(?<=www)\.|(?<=GH)-)")
_MAX_PROBLEMS = 50


def report(review: pb.ReviewCodeResponse) -> str:
    rules = {rule.id: rule for rule in review.rules}
    parts = ["# Review", escaped(review.summary), *map(escaped, review.notes)]
    parts += [section(finding, rules) for finding in review.findings]
    if review.problems:
        listed = review.problems[:_MAX_PROBLEMS]
        parts += ["## Not wholly analysed"]
        parts += ["\n".join(f"- {code(place(one))}: {escaped(one.message)}" for one in listed)]
    return "\n\n".join(parts) + "\n"


def section(finding: pb.Finding, rules: Mapping[str, pb.Rule]) -> str:
    title = f"### {rules[finding.rule].title} at {code(place(finding))}"
    numbered = enumerate(finding.frame, finding.frame_line)
    frame = [f"{'>' if n == finding.line else ' '} {n:>4} | {plain(one)}" for n, one in numbered]
    opening, *rest = _paragraphs(finding, rules[finding.rule])
    return "\n\n".join([title, opening, _fenced("\n".join(frame)), *rest])


def comment(finding: pb.Finding, rules: Mapping[str, pb.Rule]) -> str:
    """For a place that shows the code already."""
    return "\n\n".join(_paragraphs(finding, rules[finding.rule]))


def _paragraphs(finding: pb.Finding, rule: pb.Rule) -> Iterator[str]:
    label = f"**{severity_name(finding.severity)}** · `{rule.id}` · CWE-{finding.cwe}"
    yield f"{label}: {escaped(finding.message)}"
    if len(finding.flow) > 1:
        yield "\n".join(
            f"{number}. {code(place(step))} {escaped(step.note)}: {code(step.code)}"
            for number, step in enumerate(finding.flow, 1)
        )
    yield f"{escaped(rule.explanation)} **Fix:** {escaped(rule.fix)}"
    if finding.HasField("opinion"):
        opinion = finding.opinion
        cited = ", ".join(code(place(step)) for step in opinion.evidence)
        words = f"{escaped(opinion.explanation)} **Fix:** {escaped(opinion.fix)}"
        if cited:
            words += f" See {cited}."
        yield f"> **{escaped(whose(opinion))}:** {words}"


def escaped(words: str) -> str:
    """What stands in backticks stays code. GitHub finds a mention even behind a backslash."""

    def replacement(found: re.Match[str]) -> str:
        if found[1]:
            return code(found[1])
        return f"\\{found[2]}" if found[2] else f"{found[3]}\N{ZERO WIDTH SPACE}"

    return _SPAN_OR_SIGN.sub(replacement, plain(words))


def code(words: str) -> str:
    ticks = _ticks(words := plain(words), 1)
    return f"{ticks} {words} {ticks}" if "`" in words or not words else f"`{words}`"


def _fenced(lines: str) -> str:
    return f"{_ticks(lines, 3)}java\n{lines}\n{_ticks(lines, 3)}"


def _ticks(words: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", words))])
