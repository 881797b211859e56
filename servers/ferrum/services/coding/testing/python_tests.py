"""pytest and unittest, run through the reporter that is laid into the job."""

import re
from dataclasses import dataclass
from typing import Any

from ferrum.api.runner.v1 import runner_pb2
from ferrum.services.coding.testing.events import LOG, artifact, read_log, reporter_inputs
from ferrum.services.coding.testing.report import Report
from ferrum.services.coding.testing.targets import as_argument

_FOLDER = ".ferrum-tests"
_STACKS = f"{_FOLDER}/hung.txt"


@dataclass(frozen=True, kw_only=True)
class PythonTests:
    targets: list[str]
    per_test_timeout_seconds: float
    python: str = "python"
    framework: str = ""
    """Left empty, it is chosen inside the sandbox, where the project's interpreter can be asked."""
    arguments: tuple[str, ...] = ()

    def command(self, framework: str) -> list[str]:
        return [self.python, "-m", framework, *self.arguments, *map(as_argument, self.targets)]

    def job(self) -> dict[str, Any]:
        return {
            "argv": [self.python, _FOLDER],
            "inputs": reporter_inputs(_FOLDER, "driver.main", vars(self)) | {_STACKS: b""},
            "artifacts": [f"{_FOLDER}/{LOG}", _STACKS],
        }

    def read(self, job: runner_pb2.RunCommandResponse) -> Report:
        stacks = artifact(job, _STACKS).content.decode(errors="replace")
        hung_at = _own_frames(stacks, job.working_folder) if stacks else None
        return read_log(job, _FOLDER, self.framework or "pytest", hung_at)


def _own_frames(stacks: str, folder: str) -> str:
    """The project's part of what faulthandler wrote, innermost call last."""
    frames = re.findall(rf'File "{re.escape(folder)}/([^.].*)", line (\d+) in (.*)', stacks)
    return "\n".join(f"{file}:{line}: in {name}" for file, line, name in reversed(frames[:10]))
