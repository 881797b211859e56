"""A repository with several test commands. They run in one job, and give one report."""

import json
import posixpath
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ferrum.api.coding.v1 import testing_pb2 as pb
from ferrum.api.runner.v1 import runner_pb2
from ferrum.services.coding.testing import node_tests
from ferrum.services.coding.testing.events import LOG, artifact, reporter_inputs
from ferrum.services.coding.testing.go_tests import GoTests
from ferrum.services.coding.testing.projects import matches
from ferrum.services.coding.testing.report import FAILING, NO_SUCH_TEST, Report, Tests, printable
from ferrum.services.coding.testing.verdict import NOTHING_COLLECTED

_FOLDER = ".ferrum-packages"
_MAX_MESSAGE = 500


@dataclass(frozen=True)
class Package:
    folder: str
    tests: Tests
    """Its paths are relative to the folder."""
    is_workspace: bool = False
    """If so, the script at the top may run its tests, and then they aren't run again."""

    @property
    def id(self) -> str:
        """For a result that is its command's, and no test's."""
        manifests: dict[type, str] = {node_tests.NodeTests: "package.json", GoTests: "go.mod"}
        return self.placed(manifests.get(type(self.tests), "."))

    def placed(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.folder, path))


@dataclass(frozen=True)
class Packages:
    packages: list[Package]
    links: Mapping[str, str] = field(default_factory=dict)
    """The folder of each npm workspace, by its name."""

    def command(self, framework: str) -> list[str]:
        lines = (
            f"(cd {shlex.quote(one.folder)} && {shlex.join(one.tests.command('pytest'))})"
            for one in self.packages
        )
        return ["sh", "-c", "; ".join(lines)]

    def job(self) -> dict[str, Any]:
        # Most packages have the same reporter, whose files are sent once.
        texts: dict[bytes, int] = {}
        plans, artifacts = [], {f"{_FOLDER}/{LOG}"}
        for package in self.packages:
            job = package.tests.job()
            inputs = job["inputs"].items()
            plans.append(
                {
                    "folder": package.folder,
                    "argv": job["argv"],
                    "environment": job.get("environment", {}),
                    "inputs": {name: texts.setdefault(text, len(texts)) for name, text in inputs},
                    "unless_in": f"{node_tests.FOLDER}/{LOG}" if package.is_workspace else "",
                }
            )
            artifacts |= {f"**/{glob.removeprefix('**/')}" for glob in job["artifacts"]}
        request = {"packages": plans, "texts": [*map(bytes.decode, texts)], "links": self.links}
        return {
            "argv": ["python", _FOLDER],
            "inputs": reporter_inputs(_FOLDER, "packages_runner.main", request),
            "artifacts": sorted(artifacts),
        }

    def read(self, job: runner_pb2.RunCommandResponse) -> Report:
        whole = Report("packages")
        try:
            runs = self._runs(job)
        except (ValueError, LookupError, TypeError, RecursionError):
            return Report(whole.framework, broken="the tests damaged the file of their results")
        if job.exit_code:
            whole.broken = "the run ended before every package had its turn"
        workspaces = tuple(
            f"{self.packages[number].folder}/"
            for number in runs
            if self.packages[number].is_workspace
        )
        for number, run in runs.items():
            package = self.packages[number]
            report = package.tests.read(run)
            if not package.is_workspace:
                # Whether a workspace has a test is for its own run to say.
                report.results = [
                    one
                    for one in report.results
                    if one.message != NO_SUCH_TEST
                    or not package.placed(one.path).startswith(workspaces)
                ]
            whole.results += _results(package, report, run)
            whole.hung |= report.hung
            whole.advice = whole.advice or report.advice
            for name, _, path in (patch.partition(" by ") for patch in report.patches):
                whole.patches.append(f"{name} by {package.placed(path)}")
        return whole

    def _runs(self, job: runner_pb2.RunCommandResponse) -> dict[int, runner_pb2.RunCommandResponse]:
        """Each command that began, as if it had been a job in its own folder."""
        runs = {}
        for event in map(json.loads, artifact(job, f"{_FOLDER}/{LOG}").content.split(b"\n")[:-1]):
            package = self.packages[number := event["number"]]
            runs[number] = runner_pb2.RunCommandResponse(
                status=runner_pb2.JOB_STATUS_EXITED if "code" in event else job.status,
                exit_code=event.get("code"),
                stdout=printable(str(event.get("output", ""))),
                working_folder=posixpath.normpath(f"{job.working_folder}/{package.folder}"),
                artifacts=self._artifacts(package, job),
            )
        return runs

    def _artifacts(
        self, package: Package, job: runner_pb2.RunCommandResponse
    ) -> Iterator[runner_pb2.Artifact]:
        """A file belongs to the nearest package above it."""
        globs = package.tests.job()["artifacts"]
        own = f"{package.folder}/".removeprefix("./")
        folders = {f"{other.folder}/" for other in self.packages} - {own, "./"}
        inner = tuple(folder for folder in folders if folder.startswith(own))
        for file in job.artifacts:
            path = file.path.removeprefix(own)
            if (
                file.path.startswith(own)
                and not file.path.startswith(inner)
                and matches(globs, path)
            ):
                yield runner_pb2.Artifact(
                    path=path, content=file.content, size=file.size, too_large=file.too_large
                )


def parts_of(tests: Tests) -> list[Package]:
    return tests.packages if isinstance(tests, Packages) else [Package(".", tests)]


def _results(
    package: Package, report: Report, run: runner_pb2.RunCommandResponse
) -> list[pb.TestResult]:
    """A package whose run broke has an error of its own, and the others' results still count."""
    for result in report.results:
        inside = result.id.removeprefix(result.path) if result.path else f"::{result.id}"
        result.path = package.placed(result.path)
        result.id = result.path + inside
    failed = report.any_exit_code or any(one.outcome in FAILING for one in report.results)
    trouble = report.broken or ("" if failed else report.incomplete)
    if not (trouble or failed) and run.exit_code not in (0, NOTHING_COLLECTED):
        trouble = f"exit code {run.exit_code}, though no test failed"
    if not trouble:
        return report.results
    harmless = report.silent and run.HasField("exit_code") and not run.exit_code
    last_words = "" if harmless else " ".join(run.stdout.split())[-300:]
    own = pb.TestResult(
        id=package.id,
        path=package.id,
        outcome=pb.TEST_OUTCOME_SKIPPED if harmless else pb.TEST_OUTCOME_ERROR,
        message=": ".join(filter(None, [trouble, last_words]))[:_MAX_MESSAGE],
        detail=run.stdout,
    )
    return [*report.results, own]
