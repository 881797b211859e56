"""Verifications, which may outlast the call that started them."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ferrum.api.agent.v1 import verify_pb2 as pb
from ferrum.client import CallContext, Ferrum, InvalidArgumentError, PreconditionError
from ferrum.core.nodes import place_for
from ferrum.core.operations import Operations
from ferrum.core.settings import Settings
from ferrum.core.workspace import choose_workspace
from ferrum.engines.origin import Origin
from ferrum.services.agent.verify.baselines import Baselines
from ferrum.services.agent.verify.findings import Finding, Kind, listed
from ferrum.services.agent.verify.suite import Suite
from ferrum.services.agent.verify.trees import Trees, fork_point, trunk
from ferrum.services.agent.verify.verifier import Verifier

_BRANCH = "nothing is uncommitted, so the change is the commits that {} lacks"
_NO_CHANGE = "nothing is uncommitted, so no change was checked; for commits, give a base, as HEAD~1"


class Verifications:
    def __init__(self, settings: Settings, clients: Callable[[CallContext], Ferrum]) -> None:
        self._settings, self._clients = settings, clients
        self._operations: Operations[pb.VerifyChangeResponse] = Operations("verification")
        self._doing: dict[str, str] = {}

    async def verify(
        self, request: pb.VerifyChangeRequest, context: CallContext
    ) -> pb.VerifyChangeResponse:
        """Start one, or wait for or cancel the one that `id` names."""
        id = request.id
        if request.cancel and not id:
            raise InvalidArgumentError(
                "`cancel` needs the `id` of the verification to stop", field="id"
            )
        if request.cancel:
            task = await self._operations.cancel(id, context)
        elif id:
            task = await self._operations.wait(id, context)
        else:
            folder, id = choose_workspace(context, request.workspace), self._operations.new_id()
            lasting = replace(context.within(folder), deadline=None, patience=None)
            task = await self._operations.run(
                id, self._verify(id, request, folder, lasting), context
            )
        if not task.done():
            doing = f"{self._doing.get(id, 'starting')}; call again with this id to wait for it"
            return pb.VerifyChangeResponse(id=id, verdict=pb.VERDICT_RUNNING, summary=doing)
        if task.cancelled():
            return pb.VerifyChangeResponse(id=id, verdict=pb.VERDICT_CANCELLED)
        response = task.result()
        response.id = id
        return response

    @property
    def busy(self) -> bool:
        return self._operations.busy

    async def aclose(self) -> None:
        await self._operations.aclose()

    async def _verify(
        self, id: str, request: pb.VerifyChangeRequest, folder: Path, context: CallContext
    ) -> pb.VerifyChangeResponse:
        origin = await Origin.open(folder, context)
        base = await fork_point(origin.git, request.base or "HEAD")
        if await origin.git.run("ls-files", "--unmerged"):
            raise PreconditionError(f"{folder} has unresolved conflicts; finish the merge first")
        tests = [_relative(test, folder) for test in request.tests]
        notes = []
        try:
            async with origin.clone(await place_for(self._settings, "verifying", id), ()) as clone:
                trees = Trees(clone.git)
                head = await trees.of_working_tree(origin.git)
                if not request.base and head.id == (await trees.of(base)).id:
                    name = await trunk(origin.git)
                    base = await fork_point(origin.git, name or "HEAD")
                    notes.append(Finding(Kind.REMARK, _BRANCH.format(name) if name else _NO_CHANGE))
                baselines = Baselines(self._settings, folder, context)
                suite = Suite(self._clients(clone.context), trees, baselines)
                verifier = Verifier(
                    trees, suite, tests, lambda doing: self._doing.update({id: doing})
                )
                response = await verifier.verify(await trees.of(base), head)
        finally:
            self._doing.pop(id, None)
        response.base_commit = base
        response.findings.extend(listed(notes))
        return response


def _relative(test: str, folder: Path) -> str:
    path, separator, name = test.partition("::")
    inside = Path(os.path.normpath(folder / path))
    if not inside.is_relative_to(folder):
        raise InvalidArgumentError(
            f"the test {test} is outside {folder}; name one in it", field="tests"
        )
    return f"{PurePosixPath(inside.relative_to(folder))}{separator}{name}"
