"""Hands out the steps that are ready, and takes in their work."""

import asyncio
from collections.abc import Iterator

from ferrum.api.evals.v1.evals_pb2 import Selection
from ferrum.api.team.v1 import workflow_pb2 as pb
from ferrum.services.team import chronicle
from ferrum.services.team.case import Case
from ferrum.services.team.record import SetbackError, is_mending, short
from ferrum.services.team.roles import briefing, replies
from ferrum.services.team.roles.asking import Question, ask, described
from ferrum.services.team.roles.requests import as_bytes
from ferrum.services.team.work import ConflictError, Work


async def execute(case: Case) -> None:
    workflow, record = case.workflow, case.record
    await _Steps(case).run()
    if not (failed := [step for step in workflow.steps if step.status == pb.STEP_STATUS_FAILED]):
        record.move(pb.STATE_REVIEWING, "every step is done")
        return
    why = f"the step {failed[0].key} wasn't done: {failed[0].summary}"
    if workflow.setup.shape < pb.SHAPE_REVIEWER_LOOP or not record.has_rounds_left:
        raise SetbackError(pb.FAILURE_STEP, why)
    record.next_round(why)


class _Steps:
    def __init__(self, case: Case) -> None:
        self._case, self._workflow, self._record = case, case.workflow, case.record
        self._work, self._taking = Work(case), asyncio.Lock()
        self._running: dict[asyncio.Task[None], pb.Step] = {}

    async def run(self) -> None:
        running = self._running
        try:
            while True:
                for step in self._startable():
                    running[asyncio.create_task(self._do(step))] = step
                if not running:
                    return
                done, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                for task in done:
                    task.result()
                    del running[task]
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)

    def _startable(self) -> Iterator[pb.Step]:
        """One that has clashed runs alone, so that it can't again. Mending waits for the rest."""
        steps = self._workflow.steps
        done = {step.key for step in steps if step.status == pb.STEP_STATUS_DONE}
        for at, step in enumerate(steps):
            others = list(self._running.values())
            needs = [one.key for one in steps[:at]] if is_mending(step) else step.after
            if (
                step.status in (pb.STEP_STATUS_WAITING, pb.STEP_STATUS_RUNNING)
                and all(one.key != step.key for one in others)
                and done.issuperset(needs)
                and len(others) < self._workflow.setup.fan_out
                and not (others and any(one.conflicts for one in (step, *others)))
            ):
                yield step

    async def _do(self, step: pb.Step) -> None:
        case, setup = self._case, self._workflow.setup
        role = "integrator" if step.conflicts and setup.HasField("integrator") else "implementer"
        if step.status == pb.STEP_STATUS_WAITING:
            step.status, step.start = pb.STEP_STATUS_RUNNING, len(case.sheet.changes)
            step.tries += 1
            handed = f"{step.title} goes to {described(getattr(setup, role))}"
            self._record.tell("handoff", step.key, handed, to=role)
        await chronicle.claim(case, step)
        reply = await ask(case, await self._question(step, role))
        async with self._taking:
            if self._workflow.kind == pb.KIND_CODE:
                await self._take_change(step, reply)
            else:
                await self._take_section(step, reply["text"].strip())
                if reply.get("unfinished"):
                    said = f"The text of {step.key} is unfinished: it met the limit on a reply."
                    self._record.note(said)
        await case.save()
        if step.status != pb.STEP_STATUS_WAITING:
            solved, what = step.status == pb.STEP_STATUS_DONE, f"{step.key}/{step.tries}"
            await briefing.credit(case, role, what, success=solved, comment=step.summary)
        if step.status == pb.STEP_STATUS_DONE:
            await chronicle.finish(case, step)

    async def _question(self, step: pb.Step, role: str) -> Question:
        workflow, is_code = self._workflow, self._workflow.kind == pb.KIND_CODE
        alone = not is_mending(step) and sum(not is_mending(one) for one in workflow.steps) == 1
        task = [step.title, step.details]
        if alone:
            # A plan of one step may have lost some of the goal, and counts only if it was chosen.
            is_chosen = workflow.setup.approve_plan or self._record.request.steps
            news = [part for part in task if is_chosen and part not in workflow.goal]
            task = [workflow.goal, *(["Follow this plan:", *news] if news else [])]
        background = [] if alone else [f"It is a part of this goal:\n{workflow.goal}"]
        if step.tries > 1 and step.summary:
            background.append(f"An earlier try came to this: {step.summary}")
        if is_mending(step) and not is_code:
            task.append(f"Reply with all of this document, mended:\n\n{workflow.document}")
        elif not is_code:
            background += [
                await self._section(one) for one in workflow.steps if one.key in step.after
            ]
            task.append("Reply with the text alone, in Markdown and without a title.")
        return Question(
            role=role,
            type="task_request",
            topic=step.key,
            occasion=f"{self._case.sheet.plans}.{step.tries}",
            instructions="\n\n".join(filter(None, task)),
            schema=replies.CHANGE if is_code else replies.SECTION,
            background="\n\n".join(background),
            patch=await self._work.patch(step.start),
            tests=self._record.request.tests if alone else (),
        )

    async def _take_change(self, step: pb.Step, reply: replies.Reply) -> None:
        case, summary = self._case, short(reply["summary"], 2000)
        if not (reply["done"] and reply["patch"].strip()):
            self._settle(step, pb.STEP_STATUS_FAILED, summary or "it came back with no change")
            return
        await self._score(step)
        try:
            await self._work.take(step.key, as_bytes(reply["patch"].removesuffix("\n") + "\n"))
        except (ConflictError, UnicodeError) as error:
            status = pb.STEP_STATUS_FAILED
            if step.start < len(case.sheet.changes):  # another step has overtaken it
                step.conflicts += 1
                status = pb.STEP_STATUS_WAITING
            self._settle(step, status, f"its patch doesn't apply: {error}")
            return
        jobs = reply.get("job_ids")
        step.job_ids[:] = [short(str(id), 100) for id in jobs[:8]] if isinstance(jobs, list) else []
        step.episode_id = short(str(reply.get("episode_id", "")), 100)
        self._settle(step, pb.STEP_STATUS_DONE, summary)

    async def _take_section(self, step: pb.Step, text: str) -> None:
        workflow, text = self._workflow, short(text, replies.MAX_SECTION)
        self._record.papers[f"section/{step.key}"] = text.encode()
        if not is_mending(step) and len(workflow.steps) > 1:
            written = [s for s in workflow.steps if s.status == pb.STEP_STATUS_DONE or s == step]
            text = "\n\n".join([await self._section(one) for one in written])
        summary = (
            short(" ".join(text.split()), 200) if is_mending(step) else "its section is written"
        )
        workflow.document = text
        self._settle(step, pb.STEP_STATUS_DONE, summary)

    async def _section(self, step: pb.Step) -> str:
        text = await self._case.paper(f"section/{step.key}") or b""
        return f"## {step.title}\n\n{text.decode()}"

    async def _score(self, step: pb.Step) -> None:
        """The agent server has had each attempt scored."""
        case = self._case
        with case.noting_failure("The reviewer had no trajectory scores"):
            only = Selection(experiment=self._workflow.run, task=self._record.label(step.key))
            for row in (await case.ferrum.evals.query_performance(only=only, limit=1)).rows:
                if row.HasField("trajectory_score"):
                    score = f"{step.key}: trajectory score {row.trajectory_score:.2f}"
                    if row.breaches:
                        score += f"; guardrails broken: {', '.join(row.breaches)}"
                    case.sheet.evidence.append(score)

    def _settle(self, step: pb.Step, status: pb.StepStatus.ValueType, summary: str) -> None:
        step.status, step.summary = status, short(summary, 2000)
        done = status == pb.STEP_STATUS_DONE
        if done and step.tries > 1:
            self._workflow.measures.recoveries += 1
        said = f"{step.key} {'is done' if done else 'came to nothing'}: {step.summary}"
        self._record.share(said)
        self._record.tell("handoff", step.key, said, sender="implementer", to="team")
