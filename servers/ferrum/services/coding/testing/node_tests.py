"""JavaScript tests: any command under which node's runner, Jest, Vitest or Mocha starts."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any, Self

from ferrum.api.runner.v1 import runner_pb2
from ferrum.services.coding.testing import projects
from ferrum.services.coding.testing.events import LOG, artifact, read_log
from ferrum.services.coding.testing.junit import SAY_HOW, JUnitTests
from ferrum.services.coding.testing.report import Report, narrowed
from ferrum.services.coding.testing.targets import as_argument, file_of

FOLDER = ".ferrum-node"
SUFFIXES = (".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx")

_PROGRAM = re.compile(r"(^|[\s/])(node|npm|npx|pnpm|yarn|tsx|jest|vitest|mocha)(\s|$)")
_TEST_FILE = re.compile(r"(^|/)(test/.*|test-[^/]*|[^/]*[-_.]test|test)\.[cm]?js$")
_NOT_FOUND = 127
_INSTALL = (
    "if a dependency is missing, install it here, or set setup_command in ferrum.toml "
    "and run `ferrum allow --network`"
)


@dataclass(frozen=True, kw_only=True)
class NodeTests:
    argv: list[str]
    targets: list[str]
    workspace: Path

    @classmethod
    def found(cls, targets: list[str], workspace: Path, unscripted: bool = False) -> Self | None:
        """The test script. Without one, node's runner, if files are named or `unscripted`."""
        if projects.script(workspace):
            return cls(argv=["npm", "test", "--silent"], targets=targets, workspace=workspace)
        if not unscripted and not any(file_of(one).endswith(SUFFIXES) for one in targets):
            return None
        manifest = projects.package_json(workspace)
        needed = str([manifest.get("devDependencies"), manifest.get("dependencies")])
        if tool := next((name for name in ("vitest", "jest") if repr(name) in needed), None):
            return cls(argv=[tool], targets=targets, workspace=workspace)
        files = [file for file in dict.fromkeys(map(file_of, targets)) if file.endswith(SUFFIXES)]
        if not files and not any(map(_TEST_FILE.search, projects.own_files(workspace))):
            return None
        named = map(as_argument, files if len(files) == len({*map(file_of, targets)}) else ())
        return cls(argv=["node", "--test", *named], targets=targets, workspace=workspace)

    def command(self, framework: str) -> list[str]:
        return self.argv

    def job(self) -> dict[str, Any]:
        request = json.dumps({"targets": self.targets}).encode()
        files = _kit() | {"request.json": request, LOG: b"", ".gitignore": b"*\n"}
        return {
            "argv": ["sh", f"{FOLDER}/run.sh", *self.argv],
            "inputs": {f"{FOLDER}/{name}": content for name, content in files.items()},
            "artifacts": [f"{FOLDER}/{LOG}", "**/*.xml"],
        }

    def read(self, job: runner_pb2.RunCommandResponse) -> Report:
        if artifact(job, f"{FOLDER}/{LOG}").size:
            return narrowed(read_log(job, FOLDER, "node"), self.targets)
        report = JUnitTests(argv=self.argv, workspace=self.workspace).read(job)
        if report.broken and not report.results:
            report.silent = True
            report.broken = (
                "the command ended before it ran any test"
                if job.exit_code
                else f"the command ran none of node --test, Jest, Vitest and Mocha; {SAY_HOW}"
            )
            report.advice = _INSTALL if job.exit_code == _NOT_FOUND else ""
        return report


def runs_node(command: Sequence[str]) -> bool:
    return bool(_PROGRAM.search(" ".join(command)))


@cache
def _kit() -> dict[str, bytes]:
    folder = resources.files(__package__) / "javascript"
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}
