"""One review, from its request to all of its findings."""

import asyncio
import re
import tempfile
from collections import Counter
from pathlib import Path

from ferrum.api.metering.v1.metering_pb2 import UNIT_USD
from ferrum.api.review.v1 import review_pb2 as pb
from ferrum.client import Ferrum, FerrumError, InvalidArgumentError
from ferrum.core.text import printable
from ferrum.engines.caps import charged_as
from ferrum.engines.git import Git
from ferrum.services.review import baseline
from ferrum.services.review.engine import rules
from ferrum.services.review.job import Job, Result, analyse
from ferrum.services.review.languages import RULES
from ferrum.services.review.opinions.asking import Adviser
from ferrum.services.review.opinions.reading import Reader
from ferrum.services.review.reports.words import counted, severity_name
from ferrum.services.review.scope import Scope, scope_of

_MAX_PROBLEMS, _MAX_NOTES = 1000, 20


class Review:
    def __init__(
        self, id: str, request: pb.ReviewCodeRequest, folder: Path, ferrum: Ferrum
    ) -> None:
        if request.budget and not re.fullmatch(r"[0-9]*\.?[0-9]+", request.budget):
            message = f"{request.budget!r} is no amount of dollars; give one such as 0.50"
            raise InvalidArgumentError(message, field="budget")
        if (request.model or request.budget) and not request.explain:
            message = "a model is asked only with `explain`; set it to a number of findings"
            raise InvalidArgumentError(message, field="explain")
        if request.baseline and request.no_baseline:
            message = "`baseline` and `no_baseline` contradict each other; give only one"
            raise InvalidArgumentError(message, field="baseline")
        self._id = id
        self._request = request
        self._folder = folder
        self._ferrum = ferrum
        self._rules = rules.named(RULES, request.only, "only") if request.only else set(RULES)
        self._rules -= rules.named(RULES, request.skip, "skip")
        self.doing = "finding the files"

    async def run(self) -> pb.ReviewCodeResponse:
        request, known = self._request, set[str]()
        if not request.no_baseline:
            entries = await asyncio.to_thread(baseline.read, self._folder, request.baseline)
            known = {entry.fingerprint for entry in entries}
        scope = await scope_of(self._folder, request.paths, request.base, self._ferrum.context)
        result = await self._analyse(scope) if scope.targets else Result()
        findings = [pb.Finding.FromString(one) for one in result.findings]
        if result.untouched:
            old = result.untouched & await self._at_the_base(scope, findings)
            findings = [one for one in findings if one.fingerprint not in old]
        news = [one for one in findings if one.fingerprint not in known]
        report = pb.ReviewCodeResponse(
            status=pb.STATUS_DONE,
            findings=sorted(
                news, key=lambda one: (-one.severity, one.category, one.path, one.line)
            ),
            total=len(news),
            notes=map(printable, result.notes[:_MAX_NOTES]),
            files=len(scope.targets),
            lines=result.lines,
            suppressed=result.suppressed,
            baselined=len(findings) - len(news),
            below_severity=result.below_severity,
        )
        for path, line, message in sorted(result.problems)[:_MAX_PROBLEMS]:
            report.problems.add(path=printable(path), line=line, message=message)
        report.summary = _summary(report, request)
        if request.explain and news:
            await self._explain(report, Reader(scope, result.secrets))
        return report

    async def _analyse(self, scope: Scope) -> Result:
        begun: set[str] = set()

        def tell(path: str) -> None:
            begun.add(path)
            self.doing = f"analysing file {len(begun):,} of {len(scope.paths):,}"

        least = self._request.severity or pb.SEVERITY_LOW
        return await analyse(Job(scope.top, scope.paths, scope.targets, self._rules, least), tell)

    async def _at_the_base(self, scope: Scope, findings: list[pb.Finding]) -> set[str]:
        """What was found in the same files before the change."""
        git = await Git.open(self._folder, self._ferrum.context)
        names = {finding.path for finding in findings}
        paths = sorted(path for path in scope.before if printable(path) in names)
        with tempfile.TemporaryDirectory(prefix="ferrum-") as folder:
            for path in paths:
                (file := Path(folder, path)).parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(await git.run("cat-file", "blob", scope.before[path]))
            result = await self._analyse(Scope(Path(folder), paths, dict.fromkeys(paths)))
        return {pb.Finding.FromString(one).fingerprint for one in result.findings}

    async def _explain(self, report: pb.ReviewCodeResponse, reader: Reader) -> None:
        """Whatever goes wrong here leaves the findings as they are."""
        request = self._request
        chosen, unanswered = report.findings[: request.explain], 0
        ferrum, labels = charged_as(self._ferrum, self._id)
        try:
            adviser = await Adviser.open(ferrum, request.model, reader, labels.task)
            if request.budget:
                await ferrum.metering.set_budget(labels=labels, unit=UNIT_USD, limit=request.budget)
            for number, finding in enumerate(chosen, 1):
                self.doing = f"asking {adviser.model} about finding {number} of {len(chosen)}"
                if opinion := await adviser.opinion_of(finding):
                    finding.opinion.CopyFrom(opinion)
                unanswered += opinion is None
        except FerrumError as error:
            report.notes.append(f"The model's part was cut short: {error}")
        if unanswered:
            report.notes.append(
                f"The model gave no valid answer on {counted(unanswered, 'finding')}."
            )


def _summary(report: pb.ReviewCodeResponse, request: pb.ReviewCodeRequest) -> str:
    base, least = request.base, severity_name(request.severity or pb.SEVERITY_LOW)
    if not report.files:
        return f"No Java file has changed since {base}." if base else "There is no Java file here."
    severities = Counter(severity_name(one.severity) for one in report.findings)
    found = counted(report.total, "finding") if report.total else "No findings"
    if severities:
        found += f" ({', '.join(f'{n:,} {name}' for name, n in severities.items())})"
    summary = f"{found} in {counted(report.files, 'changed file' if base else 'file')}."
    rest = {
        f"below the severity {least}": report.below_severity,
        "suppressed": report.suppressed,
        "in the baseline": report.baselined,
    }
    if hidden := ", ".join(f"{count:,} {why}" for why, count in rest.items() if count):
        summary += f" Not shown: {hidden}."
    if partial := {problem.path for problem in report.problems}:
        summary += f" Not wholly analysed: {counted(len(partial), 'file')}."
    return summary
