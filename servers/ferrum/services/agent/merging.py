"""Brings finished tasks into the user's branch, once the merged result has been verified."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.api.agent.v1 import verify_pb2
from ferrum.client import CallContext, Ferrum, FerrumError, NotFoundError, PreconditionError
from ferrum.engines.origin import Clone, Origin
from ferrum.services.agent.held_out import Check
from ferrum.services.agent.store import Record, RunStore
from ferrum.services.agent.task_list import Task, read_tasks, task_file
from ferrum.services.agent.ticking import tick
from ferrum.services.agent.verify.baselines import Baselines
from ferrum.services.agent.verify.findings import Finding, Kind, listed
from ferrum.services.agent.verify.outcomes import Outcomes
from ferrum.services.agent.verify.suite import Suite
from ferrum.services.agent.verify.trees import Trees
from ferrum.services.agent.verify.verifier import Verifier

Finished = dict[Task, pb.Task]


@dataclass
class Merging:
    origin: Origin
    store: RunStore
    clients: Callable[[CallContext], Ferrum]
    baselines: Baselines

    async def merge(
        self, ids: Sequence[str], folder: Path, *, accept_suspect: bool
    ) -> pb.MergeTasksResponse:
        """No ids means every task that may be merged. `folder` is for the clone."""
        finished = await self._finished()
        chosen = _chosen(finished, ids, accept_suspect)
        async with self.origin.clone(folder, ()) as clone:
            for work in chosen.values():
                await clone.merge(work)
            # Work that the branch had already may have been reverted, and holds up no other.
            taken = {
                task: work
                for task, work in finished.items()
                if await clone.holds(work.commit)
                if task in chosen or not await self.origin.holds(work.commit)
            }
            verification = await self._verify(clone, taken)
            response = pb.MergeTasksResponse(
                tasks=[task.id for task in taken], verification=verification
            )
            doubt = verification.verdict == verify_pb2.VERDICT_SUSPECT
            if verification.verdict == verify_pb2.VERDICT_REFUSED or (doubt and not accept_suspect):
                return response
            response.notes.extend(await _other_commits(clone, taken))
            await self.origin.advance_to(clone)
        try:
            await self._tick(list(taken))
        except (FerrumError, OSError) as error:
            response.notes.append(f"The work is merged, but TASKS.md needs your hand: {error}")
        response.merged, response.commit = True, await self.origin.git.text("rev-parse", "HEAD")
        return response

    async def _finished(self) -> Finished:
        """For each open task, the latest work that is on a branch or merged by hand."""
        finished = {}
        for task in read_tasks(self.origin.folder):
            records = await self.store.records(self.origin.key, fingerprint=task.fingerprint)
            if work := await self._first_intact(records):
                finished[task] = work
        return finished

    async def _first_intact(self, records: Sequence[Record]) -> pb.Task | None:
        for work in (record.task for record in records if record.task.branch):
            on_its_branch = await self.origin.tip(work.branch) == work.commit
            if on_its_branch or await self.origin.holds(work.commit):
                return work
        return None

    async def _verify(self, clone: Clone, taken: Finished) -> verify_pb2.VerifyChangeResponse:
        ferrum, trees = self.clients(clone.context), Trees(clone.git)
        head = await trees.of_head()
        base, suite = await trees.of(clone.start), Suite(ferrum, trees, self.baselines)
        await suite.baseline(base)
        tests = _tests_of(taken, await suite.once(head))
        checked = any(task.check for task in taken)
        verifier = Verifier(trees, suite, tests, lambda _: None, checked=checked)
        verification = await verifier.verify(base, head)
        verification.base_commit = clone.start
        await trees.check_out(head)
        for task in taken:
            check = Check.of(
                task, self.origin.folder, clone.folder, clone.files & head.files.keys()
            )
            if not await check.passes(ferrum):
                finding = Finding(Kind.STILL_FAILING, f"the check of {task.id} fails")
                verification.findings.insert(0, listed([finding])[0])
                verification.verdict = verify_pb2.VERDICT_REFUSED
        return verification

    async def _tick(self, tasks: Sequence[Task]) -> None:
        """The ticks are committed unless the user has the file untracked or edited."""
        file, git = task_file(self.origin.folder), self.origin.git
        named = ("--", f":(literal){file.name}")
        clean = not await git.run("status", "--porcelain", "--ignored", *named)
        tick(file, {task.fingerprint for task in tasks})
        if clean and not file.is_symlink():
            message = f"Tick {', '.join(task.id for task in tasks)}"
            identity = await self.origin.identity()
            options = [word for item in identity.items() for word in ("-c", "=".join(item))]
            await git.run(*options, "commit", "--quiet", "--only", "-m", message, *named)


def _tests_of(taken: Finished, merged: Outcomes) -> list[str]:
    """Those that must pass in the merged result."""
    built_on = {id for task in taken for id in task.after}
    tests: list[str] = []
    for task, work in taken.items():
        # A test whose edit made the work suspect would, once it is named, refuse it.
        doubted = {one.test for one in work.findings if one.severity == verify_pb2.SEVERITY_SUSPECT}
        own = [test for test in work.tests if test not in doubted]
        # A later task may have renamed or replaced one, and was verified for that.
        tests += filter(merged.result, own) if task.id in built_on else own
    return tests


async def _other_commits(clone: Clone, taken: Finished) -> list[str]:
    """A note, if the run began on another branch or at a commit that was since rewritten."""
    commits = (await clone.git.text("rev-list", "--no-merges", f"{clone.start}..HEAD")).split()
    if not (others := set(commits) - {work.commit for work in taken.values()}):
        return []
    count = f"{len(others)} commit{'s' if len(others) > 1 else ''}"
    return [
        f"The work was built on {count} that this branch lacked, and now has too. "
        f"`git reset --keep {clone.start[:10]}` undoes the merge."
    ]


def _chosen(finished: Finished, ids: Sequence[str], accept_suspect: bool) -> Finished:
    by_id = {task.id: task for task in finished}
    acceptable = [pb.TASK_STATUS_VERIFIED]
    if accept_suspect:
        acceptable.append(pb.TASK_STATUS_SUSPECT)
    for id in ids:
        if id not in by_id:
            others = f"those that have are {', '.join(by_id)}" if by_id else "none has"
            raise NotFoundError(
                f"no open task {id!r} has finished work whose branch is as it was left; {others}",
                field="tasks",
            )
        if (work := finished[by_id[id]]).status not in acceptable:
            raise PreconditionError(
                f"{id} is suspect: {work.reason}; read `ferrum diff {id}`, then use --suspect"
            )
    ids = ids or [task.id for task, work in finished.items() if work.status in acceptable]
    if not ids:
        raise NotFoundError("no verified task awaits its merge; see `ferrum report`")
    return {task: work for task, work in finished.items() if task.id in ids}
