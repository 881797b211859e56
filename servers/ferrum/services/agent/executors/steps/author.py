"""Has the model write a failing test for a task that has none."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from ferrum.api.coding.v1.testing_pb2 import TestResult
from ferrum.client import InvalidArgumentError, PreconditionError
from ferrum.engines.suites import is_test
from ferrum.services.agent.executors.model import TaskModel
from ferrum.services.agent.executors.protocol import Assignment, GaveUpError
from ferrum.services.agent.executors.steps import prompts
from ferrum.services.agent.executors.steps.briefing import Briefing
from ferrum.services.agent.executors.steps.replies import UnusableReplyError, code_blocks
from ferrum.services.agent.mentions import missing_module, names_in, paths_in

_MAX_DRAFTS = 3
_SLIP = re.compile(r"NameError|SyntaxError|fixture '.*' not found|relative import")


class TestAuthor:
    def __init__(self, assignment: Assignment) -> None:
        self._ferrum, self._task = assignment.ferrum, assignment.task
        self._referee, self._files = assignment.referee, assignment.referee.files
        self.path = self._free_path()

    async def write(self, model: TaskModel, briefing: Briefing) -> Sequence[TestResult]:
        """Leave a test at `path`, and return how it fails."""
        framework = self._referee.baseline.run.framework
        if framework == "junit" or not any(file.path.endswith(".py") for file in briefing.files):
            raise PreconditionError(
                "this agent writes tests only for Python; name a failing test with `test:`, "
                "or a Python file with `files:`"
            )
        complaint = ""
        for draft in range(_MAX_DRAFTS):
            prompt = prompts.new_test(self._task, briefing, framework, complaint)
            reply = await model.ask(
                prompt, f"writing {self.path}", seed=draft, system=prompts.SYSTEM, one_block=True
            )
            try:
                return await self._try(reply)
            except (UnusableReplyError, InvalidArgumentError) as error:
                complaint = str(error)
        raise GaveUpError(f"the model wrote no usable test in {_MAX_DRAFTS} tries: {complaint}")

    async def _try(self, reply: str) -> Sequence[TestResult]:
        blocks = [block.code for block in code_blocks(reply)]
        text = next((code for code in blocks if "def test" in code), blocks[0])
        await self._ferrum.coding.write_test(path=self.path, content=text)
        if not (failures := await self._referee.try_tests([self.path])):
            raise UnusableReplyError("It doesn't fail. Either it is too weak or the task is done.")
        if slips := [failure for failure in failures if self._is_slip(failure)]:
            raise UnusableReplyError(f"The test is itself at fault: {slips[0].message}")
        return failures

    def _is_slip(self, failure: TestResult) -> bool:
        """Whether the test would fail like this whatever was done about the task."""
        if missing := missing_module(failure.message).rpartition(".")[2]:
            return missing not in names_in(" ".join([self._task.text, *self._task.files]))
        reached_the_source = any(path in self._files for path in paths_in(failure.detail, ()))
        return bool(_SLIP.search(failure.message)) and not reached_the_source

    def _free_path(self) -> str:
        """Beside the project's other tests, in a file of its own."""
        tests = [PurePosixPath(path) for path in self._files if is_test(path)]
        tests = [test for test in tests if test.match("test*.py") or test.match("*_test.py")]
        folder = min(tests, key=lambda test: (len(test.parts), test)).parent if tests else "tests"
        stem = "test_" + re.sub(r"\W", "_", self._task.id, flags=re.ASCII)
        while any(test.stem == stem for test in tests):
            stem += "_more"
        return str(PurePosixPath(folder, f"{stem}.py"))
