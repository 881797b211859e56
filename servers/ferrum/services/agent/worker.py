"""One task, test-first, in its clone."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

from ferrum.api.coding.v1.testing_pb2 import TestResult
from ferrum.client import Ferrum, PreconditionError
from ferrum.services.agent import mentions
from ferrum.services.agent.executors.model import Model
from ferrum.services.agent.executors.steps import prompts
from ferrum.services.agent.executors.steps.author import TestAuthor
from ferrum.services.agent.executors.steps.briefing import Briefing, Scout, read_text
from ferrum.services.agent.executors.steps.draft import Draft
from ferrum.services.agent.executors.steps.replies import UnusableReplyError
from ferrum.services.agent.frozen import is_frozen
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
    _own_tests: dict[str, str | None] = field(default_factory=dict)
    _rewritten: bool = False

    async def work(self) -> tuple[Verdict, str]:
        """See the task's tests fail, and make them pass. Gives the commit too, if they do."""
        failures = await self._existing_failures() or await self._write_failing_test()
        briefing = await self._gather(failures)
        self._check_workable(briefing, failures)
        draft = Draft(self.ferrum, self.task, briefing.files)
        verdict = Verdict(failures)
        stuck = False
        while verdict.failures and self.attempts < MAX_ATTEMPTS:
            self.attempts += 1
            previous = verdict
            verdict = await self._attempt(
                draft, await self._ask(briefing, previous, stuck), previous
            )
            stuck = _first(verdict.failures) == _first(previous.failures)
        if verdict.failures:
            return verdict, ""
        verdict = replace(verdict, doubt=verdict.doubt or await self._doubt(draft))
        return verdict, await self._commit(draft, verdict.evidence)

    async def _existing_failures(self) -> Sequence[TestResult]:
        given = mentions.given_tests(self.task, self.visible)
        paths = given or mentions.mentioned_tests(self.task, self.visible, self.referee.baseline)
        if not paths:
            return ()
        self.report("running its tests, to see them fail")
        failures = await self.referee.see_red(paths)
        if given and not failures:
            raise PreconditionError(
                f"nothing in {', '.join(given)} fails, so it can't show that the task is done; "
                "a test that is skipped or marked xfail doesn't count"
            )
        return failures

    async def _write_failing_test(self) -> Sequence[TestResult]:
        self.referee.baseline.require_sound()
        author = TestAuthor(self.ferrum, self.task, self.visible, self.referee)
        failures = await author.write(self.model, await self._gather())
        self.visible.add(author.path)
        self._own_tests[author.path] = await read_text(self.ferrum, author.path)
        return failures

    async def _gather(self, failures: Sequence[TestResult] = ()) -> Briefing:
        self.report("reading the code")
        return await Scout(self.ferrum, self.task, self.visible, self.model.room).gather(failures)

    def _check_workable(self, briefing: Briefing, failures: Sequence[TestResult]) -> None:
        """Spend no attempt on what no code that the model writes could mend."""
        modules = [mentions.missing_module(failure.message) for failure in failures]
        excused = {*mentions.names_in(self.task.text.lower())} & {"import", "imports", "importing"}
        to_make = {PurePosixPath(file.path).stem for file in briefing.files if not file.text}
        if all(modules) and not excused and to_make.isdisjoint(m.split(".")[-1] for m in modules):
            raise PreconditionError(
                f"its tests need the module {modules[0]}, which is neither committed nor in the "
                "project's .venv; install it, or name the file to make with `files:`"
            )
        if not briefing.files:
            frozen = [path for path in self.task.files if is_frozen(path)]
            raise PreconditionError(
                f"{frozen[0]} counts as a test or its settings, which no task may change"
                if frozen
                else "found no source file for it that is short enough; name one with `files:`"
            )

    async def _ask(self, briefing: Briefing, previous: Verdict, stuck: bool) -> str:
        seed = self.attempts - 1
        if stuck and not self._rewritten and (name := briefing.rewritable(self.task)):
            self._rewritten, seed = True, 0
            prompt = prompts.rewrite(self.task, briefing, previous, name)
        else:
            prompt = prompts.fix(
                self.task, briefing, previous, retry=bool(seed), diffs=self.model.hosted
            )
        return await self.model.ask(self.ferrum, prompt, self._step("writing code"), seed=seed)

    async def _attempt(self, draft: Draft, reply: str, previous: Verdict) -> Verdict:
        try:
            await draft.apply(reply)
        except UnusableReplyError as error:
            return replace(previous, complaint=str(error))
        self.report(self._step("running the tests"))
        verdict = await self.referee.judge()
        together, alone = draft.texts, draft.alone(reply)
        if verdict.failures or alone == together:
            return verdict
        # What failed attempts left behind belongs in the commit only if the fix needs it.
        await draft.write(alone)
        if not (tidier := await self.referee.judge()).failures:
            return tidier
        await draft.write(together)
        return verdict

    async def _doubt(self, draft: Draft) -> str:
        if weakened := draft.weakened():
            return f"the work altered an assert or a doctest in {weakened[0]}"
        changed = {part for path in draft.changed for part in re.split(r"/|\.py$", path)} - {
            "src",
            "",
        }
        for test in self.referee.baseline.failures:
            if (module := mentions.missing_module(test.message)) and not self.referee.owns(test):
                text = await read_text(self.ferrum, test.path) or ""
                if not changed.isdisjoint(mentions.names_in(text)):
                    return f"{test.path} tests the changed code, but can't run without {module}"
        return ""

    async def _commit(self, draft: Draft, evidence: str) -> str:
        """Commit exactly what was tested, once it is sure that the tests are those seen to fail."""
        changed = [entry.path for entry in (await self.ferrum.coding.git_status()).entries]
        for path in changed:
            own = (
                path in self._own_tests
                and await read_text(self.ferrum, path) == self._own_tests[path]
            )
            if is_frozen(path) and not own:
                raise PreconditionError(f"the work changed {path}, which is frozen")
        for path in [*draft.changed, *self._own_tests]:
            if path not in changed and path not in self.visible - self._own_tests.keys():
                raise PreconditionError(f"the work needs {path}, which .gitignore keeps out of git")
        message = f"{self.task.title}\n\n{evidence}.\n\nFerrum-Task: {self.task.id}\n"
        return (await self.ferrum.coding.git_commit(message=message)).commit

    def _step(self, doing: str) -> str:
        return f"attempt {self.attempts} of {MAX_ATTEMPTS}: {doing}"


def _first(failures: Sequence[TestResult]) -> list[tuple[str, str]]:
    return [(failure.id, failure.message) for failure in failures[:1]]
