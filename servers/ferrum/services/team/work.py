"""A workflow's work on a repository: a base commit, and a row of patches.

No clone outlasts the stage that needs it, so any process can take a workflow up.
"""

import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from ferrum.client import PreconditionError
from ferrum.core.nodes import place_for
from ferrum.engines.origin import Clone, Origin
from ferrum.services.team.case import Case


class ConflictError(Exception):
    """The message is git's."""


class Work:
    def __init__(self, case: Case) -> None:
        self._case = case

    async def origin(self) -> Origin:
        """At the commit that is checked out now."""
        context = self._case.ferrum.context
        return await Origin.open(context.roots[0], context)

    async def patch(self, changes: int | None = None) -> bytes:
        """All of its first so many changes in one."""
        name = self._case.sheet.patch_paper(changes)
        return (await self._case.paper(name) or b"") if name else b""

    async def take(self, key: str, patch: bytes) -> None:
        """Add a step's patch, which others may have overtaken. Raises ConflictError."""
        case = self._case
        async with self.assembled() as clone:
            try:
                await clone.git.run(
                    "apply", "--index", "--3way", "--whitespace=nowarn", stdin=patch
                )
            except PreconditionError as error:
                raise ConflictError(" ".join(str(error).split())) from None
            diff = ("diff-index", "--cached", "-p", "--binary", "--full-index")
            own = await clone.git.run(*diff, "HEAD")
            so_far = await clone.git.run(*diff, clone.start)
        if own:
            name = f"change/{secrets.token_hex(8)}"
            case.record.papers |= {name: own, f"{name}/so-far": so_far}
            case.sheet.changes.append([key, name])

    async def deliver(self) -> None:
        """Put the work on a branch. One that was made just before a kill is found again."""
        workflow, origin = self._case.workflow, await self.origin()
        if not (delivered := await origin.branch_ending(self._trailers)):
            async with self.assembled() as clone:
                branch = await origin.adopt(clone, workflow.id)
                delivered = branch, await clone.git.text("rev-parse", "HEAD")
        workflow.branch, workflow.commit = delivered

    @asynccontextmanager
    async def assembled(self) -> AsyncIterator[Clone]:
        """A clone with a commit for each change."""
        case = self._case
        steps = {step.key: step for step in case.workflow.steps}
        async with self.clone(await (await self.origin()).at(case.workflow.base_commit)) as clone:
            for key, name in list(case.sheet.changes):
                patch = await case.paper(name)
                await clone.git.run("apply", "--index", "--whitespace=nowarn", stdin=patch)
                await _commit(clone, [steps[key].title, steps[key].summary, self._trailers])
            yield clone

    @asynccontextmanager
    async def clone(self, origin: Origin) -> AsyncIterator[Clone]:
        folder = await place_for(self._case.settings, "teams", secrets.token_hex(8))
        async with origin.clone(folder, ()) as clone:
            yield clone

    @property
    def _trailers(self) -> str:
        workflow = self._case.workflow
        return f"Ferrum-Workflow: {workflow.id}\nFerrum-Round: {workflow.measures.rounds}"


async def _commit(clone: Clone, paragraphs: Sequence[str]) -> None:
    message = "\n\n".join(filter(None, paragraphs)).encode()
    await clone.git.run("commit", "--quiet", "--cleanup=whitespace", "--file=-", stdin=message)
