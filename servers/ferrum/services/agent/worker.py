"""One task, test-first, in its clone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ferrum.api.coding.v1.testing_pb2 import TestResult
from ferrum.client import Ferrum, PreconditionError
from ferrum.services.agent import mentions, prompts, replies
from ferrum.services.agent.author import TestAuthor
from ferrum.services.agent.briefing import Briefing, Scout
from ferrum.services.agent.frozen import is_frozen
from ferrum.services.agent.model import Model
from ferrum.services.agent.referee import Referee, Verdict
from ferrum.services.agent.task_list import Task

MAX_ATTEMPTS = 3


@dataclass
class Worker:
    ferrum: Ferrum
    task: Task
    visible: set[str]
    """The files that the model may be shown."""
    referee: Referee
    model: Model
    report: Callable[[str], None]
    attempts: int = 0
    _own_test: tuple[str, str] | None = None
    _rewritten: bool = False

    async def work(self) -> Verdict:
        """See the task's tests fail, and try to make them pass."""
        failures = await self._existing_failures() or await self._write_failing_test()
        briefing = await self._gather(failures)
        if not briefing.files:
            raise PreconditionError(
                "found no source file for it that is short enough; name one with `files:`"
            )
        verdict = Verdict(failures)
        stuck = False
        while verdict.failures and self.attempts < MAX_ATTEMPTS:
            self.attempts += 1
            previous = verdict
            verdict = await self._attempt(briefing, previous.failures, stuck=stuck)
            stuck = _first(verdict.failures) == _first(previous.failures)
        return verdict

    async def commit(self, evidence: str) -> str:
        """Commit the work, once it is sure that the tests are those that were seen to fail."""
        changed = [entry.path for entry in (await self.ferrum.coding.git_status()).entries]
        own_path, own_text = self._own_test or ("", "")
        for path in changed:
            if is_frozen(path) and (path != own_path or await self._text(path) != own_text):
                raise PreconditionError(f"the work changed {path}, which is frozen")
        message = f"{self.task.title}\n\n{evidence.capitalize()}.\n\nFerrum-Task: {self.task.id}\n"
        return (await self.ferrum.coding.git_commit(message=message)).commit

    async def _existing_failures(self) -> Sequence[TestResult]:
        given = mentions.given_tests(self.task, self.visible)
        paths = given or mentions.mentioned_tests(self.task, self.visible, self.referee.baseline)
        if not paths:
            return ()
        self.report("running its tests, to see them fail")
        failures = await self.referee.see_red(paths)
        if given and not failures:
            raise PreconditionError(
                f"nothing in {', '.join(given)} fails, so it can't show that the task is done"
            )
        return failures

    async def _write_failing_test(self) -> Sequence[TestResult]:
        author = TestAuthor(self.ferrum, self.task, self.visible, self.referee)
        failures = await author.write(self.model, await self._gather())
        self.visible.add(author.path)
        self._own_test = author.path, await self._text(author.path)
        return failures

    async def _attempt(
        self, briefing: Briefing, failures: Sequence[TestResult], *, stuck: bool
    ) -> Verdict:
        doing = f"attempt {self.attempts} of {MAX_ATTEMPTS}"
        name = briefing.rewritable(self.task) if stuck and not self._rewritten else None
        if name:
            self._rewritten = True
            prompt = prompts.rewrite(self.task, briefing, failures, name)
        else:
            prompt = prompts.fix(self.task, briefing, failures, retry=self.attempts > 1)
        seed = 0 if name else self.attempts - 1
        reply = await self.model.ask(self.ferrum, prompt, f"{doing}: writing code", seed=seed)
        try:
            edits = replies.edits(reply, briefing.files)
        except replies.UnusableReplyError as error:
            return Verdict([*failures[:1], TestResult(message=str(error))])
        for file in briefing.files:
            if file.path in edits:
                file.text = edits[file.path]
                await self.ferrum.coding.write_file(path=file.path, content=file.text)
        self.report(f"{doing}: running the tests")
        return await self.referee.judge()

    async def _gather(self, failures: Sequence[TestResult] = ()) -> Briefing:
        self.report("reading the code")
        return await Scout(self.ferrum, self.task, self.visible, self.model.room).gather(failures)

    async def _text(self, path: str) -> str:
        return (await self.ferrum.coding.read_file(path=path)).content


def _first(failures: Sequence[TestResult]) -> list[tuple[str, str]]:
    return [(failure.id, failure.message) for failure in failures[:1]]
