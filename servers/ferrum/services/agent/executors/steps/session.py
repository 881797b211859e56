"""A test first, and then new versions of the code."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from ferrum.api.coding.v1.testing_pb2 import TEST_OUTCOME_ERROR, TestResult
from ferrum.client import PreconditionError
from ferrum.services.agent import mentions
from ferrum.services.agent.executors.model import Model
from ferrum.services.agent.executors.protocol import Assignment, Attempt, Session
from ferrum.services.agent.executors.steps import prompts
from ferrum.services.agent.executors.steps.author import TestAuthor
from ferrum.services.agent.executors.steps.briefing import Briefing, Scout
from ferrum.services.agent.executors.steps.courses import Course, Revision, Search, Step, Version
from ferrum.services.agent.executors.steps.draft import Draft
from ferrum.services.agent.executors.steps.replies import UnusableReplyError
from ferrum.services.agent.frozen import is_frozen


class StepsExecutor:
    def __init__(self, model: Model) -> None:
        self._model = model
        self.about = model.about("steps")

    def take(self, assignment: Assignment) -> Session:
        return _Steps(assignment, self._model)


@dataclass(frozen=True)
class _Materials:
    briefing: Briefing
    draft: Draft


class _Steps:
    def __init__(self, assignment: Assignment, model: Model) -> None:
        self._assignment, self._model = assignment, model.at(assignment)
        self._task, self._referee = assignment.task, assignment.referee
        self._materials: _Materials | None = None
        self._course: Course | None = None
        self._complaint = ""
        self._tried: list[Mapping[str, str]] = []

    async def attempt(self, attempt: Attempt) -> str:
        self._materials = self._materials or await self._prepare()
        briefing, draft = self._materials.briefing, self._materials.draft
        findings = [TestResult(message=finding) for finding in attempt.findings]
        failures = attempt.failures or findings or self._referee.red
        version = Version(draft.texts, failures, passes=not any(map(self._is_own, failures)))
        if self._course is None:
            self._course = Revision(version) if self._model.strong else Search(version)
        course = self._course
        course.add(version)
        self._tried.append(version.texts)
        for _ in range(course.replies):
            step = course.next(rewritable=bool(briefing.rewritable(self._task)))
            await draft.write(step.start.texts)
            reply = await self._ask(briefing, step, attempt.number)
            self._complaint = await self._apply(draft, reply)
            if self._complaint:
                await draft.write(version.texts)
            elif course.tests_itself and (failures := await self._referee.failing()):
                course.add(version := Version(draft.texts, failures))
            else:
                await self._tidy(draft, reply)
                # Whatever the verifier now finds is a new problem, which begins at this version.
                if course.tests_itself:
                    self._course = None
                break
        return self._complaint

    def _is_own(self, failure: TestResult) -> bool:
        """One error at the start may have stood for a whole file of the task's tests."""
        return any(
            failure.id == red.id or (red.outcome == TEST_OUTCOME_ERROR and failure.path == red.path)
            for red in self._referee.red
        )

    async def _apply(self, draft: Draft, reply: str) -> str:
        """Why the reply isn't worth testing, if it isn't."""
        try:
            await draft.apply(reply)
        except UnusableReplyError as error:
            return str(error)
        if draft.texts in self._tried:
            return "That version has been tried, and it failed."
        self._tried.append(draft.texts)
        return ""

    async def _prepare(self) -> _Materials:
        referee = self._referee
        if not referee.tests:
            author = TestAuthor(self._assignment)
            referee.red = await author.write(self._model, await self._gather(()))
            referee.tests = [author.path]
        briefing = await self._gather(referee.red)
        self._check_workable(briefing, referee.red)
        return _Materials(briefing, Draft(self._assignment.ferrum, self._task, briefing.files))

    async def _gather(self, failures: Sequence[TestResult]) -> Briefing:
        self._assignment.report("reading the code")
        visible = {*self._referee.files, *(failure.path for failure in failures if failure.path)}
        scout = Scout(self._assignment.ferrum, self._task, visible, self._model.room)
        return await scout.gather(failures)

    def _check_workable(self, briefing: Briefing, failures: Sequence[TestResult]) -> None:
        """Spend no attempt on what no code that the model writes could mend."""
        modules = [mentions.missing_module(failure.message) for failure in failures]
        words = mentions.names_in(self._task.text.lower())
        is_about_imports = not {"import", "imports", "importing"}.isdisjoint(words)
        to_make = {PurePosixPath(file.path).stem for file in briefing.files if not file.text}
        all_missing = modules and all(modules)
        makes_one = any(module.rpartition(".")[2] in to_make for module in modules)
        if all_missing and not (is_about_imports or makes_one):
            raise PreconditionError(
                f"its tests need the module {modules[0]}, which is neither committed nor in the "
                "project's .venv; install it, or name the file to make with `files:`"
            )
        if not briefing.files:
            frozen = [path for path in self._task.files if is_frozen(path)]
            raise PreconditionError(
                f"{frozen[0]} counts as a test or its settings, which this agent doesn't change"
                if frozen
                else "found no source file for it that is short enough; name one with `files:`"
            )

    async def _ask(self, briefing: Briefing, step: Step, number: int) -> str:
        task, strong = self._task, self._model.strong
        advice = self._assignment.advice
        problem = prompts.Problem(task, briefing, step.start.failures, step.cases, advice)
        if step.afresh and (name := briefing.rewritable(task)):
            prompt = prompts.rewrite(problem, name, reasoned=step.reasoned)
        elif step.start.passes and not strong and all(file.python for file in briefing.files):
            prompt = prompts.mend(problem)
        else:
            retry = number > 1 or bool(step.seed)
            prompt = prompts.fix(
                problem, self._complaint, retry=retry, diffs=strong, reasoned=step.reasoned
            )
        one_block = all(file.python for file in briefing.files)
        reply = await self._model.ask(
            prompt, "writing code", seed=step.seed, system=prompts.SYSTEM, one_block=one_block
        )
        transcript = self._assignment.records / f"attempt-{number}.md"
        with transcript.open("a", encoding="utf-8") as file:
            file.write(f"## Prompt\n\n{prompt}\n\n## Reply\n\n{reply}\n\n")
        return reply

    async def _tidy(self, draft: Draft, reply: str) -> None:
        """What failed attempts left behind belongs in the commit only if the fix needs it."""
        together, alone = draft.texts, draft.alone(reply)
        if alone == together or (await self._referee.judge()).refused:
            return
        await draft.write(alone)
        if (await self._referee.judge()).refused:
            await draft.write(together)
