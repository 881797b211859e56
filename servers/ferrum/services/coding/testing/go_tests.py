"""Go tests, run through the reporter that is laid into the job."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ferrum.api.coding.v1 import testing_pb2 as pb
from ferrum.api.runner.v1 import runner_pb2
from ferrum.services.coding.testing.events import LOG, read_log, reporter_inputs
from ferrum.services.coding.testing.projects import own_files
from ferrum.services.coding.testing.report import Report, narrowed

FOLDER = ".ferrum-go"

_TAKES_A_VALUE = re.compile(
    r"--?(run|skip|tags|timeout|count|p|parallel|cpu|mod|vet|shuffle|exec|(gc|ld|asm)flags"
    r"|cover(mode|pkg|profile)|bench(time)?)"
)
_IMPORTS = re.compile(rb'^import\s*(\([^)]*\)|[\w. ]*"[^"\n]+")', re.MULTILINE)
_IMPORT_PATH = re.compile(rb'"(\w[\w./~+-]*)"')
_HEAD_BYTES = 16 * 1024


@dataclass(frozen=True, kw_only=True)
class GoTests:
    targets: list[str]
    arguments: tuple[str, ...] = ()
    packages: tuple[str, ...] = ("./...",)

    @classmethod
    def of(cls, words: Sequence[str], targets: list[str]) -> Self:
        """From what follows `go test`."""
        flags: list[str] = []
        packages = []
        for word in words:
            if flags and _TAKES_A_VALUE.fullmatch(flags[-1]):
                flags[-1] += f"={word}"
            elif word.startswith("-"):
                flags.append(word)
            else:
                packages.append(word)
        return cls(targets=targets, arguments=tuple(flags), packages=tuple(packages or ["."]))

    def command(self, framework: str) -> list[str]:
        return ["go", "test", *self.arguments, *self.packages]

    def job(self) -> dict[str, Any]:
        filtered = any(re.match(r"--?(run|skip)=", word) for word in self.arguments)
        request = vars(self) | {"filtered": filtered}
        return {
            "argv": ["python", FOLDER],
            "inputs": reporter_inputs(FOLDER, "go_runner.main", request),
            "artifacts": [f"{FOLDER}/{LOG}"],
        }

    def read(self, job: runner_pb2.RunCommandResponse) -> Report:
        report = narrowed(read_log(job, FOLDER, "go"), self.targets)
        any_passed = any(one.outcome == pb.TEST_OUTCOME_PASSED for one in report.results)
        if report.advice and not report.broken and not any_passed:
            report.broken = "no test could be built"
        return report


def imports(workspace: Path) -> list[str]:
    """The packages that the tree's Go files name, less those that only their owner may."""
    found: set[bytes] = set()
    for path in own_files(workspace):
        if path.endswith(".go"):
            with open(workspace / path, "rb") as file:
                blocks = _IMPORTS.findall(file.read(_HEAD_BYTES))
            found.update(_IMPORT_PATH.findall(b" ".join(blocks)))
    names = {name.decode() for name in found} - {"C"} | {"testing"}
    return sorted(name for name in names if "internal" not in name.split("/"))
