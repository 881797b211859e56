"""The coding server."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

from ferrum.api.coding.v1 import coding_pb2 as pb
from ferrum.api.coding.v1 import testing_pb2
from ferrum.client import CallContext
from ferrum.core.service import Service
from ferrum.core.text import printable
from ferrum.core.workspace import choose_workspace
from ferrum.services.coding import editing, listing, new_tests, prompts, reading
from ferrum.services.coding.git import commit, diff, status
from ferrum.services.coding.patch import applying
from ferrum.services.coding.paths import Reach
from ferrum.services.coding.search import finding

if TYPE_CHECKING:
    from ferrum.services.coding.testing.runs import TestRuns


class CodingService(Service):
    """Work that may wait for a lock or a slow disk is done in a thread."""

    _runs: "TestRuns | None" = None

    async def read_file(
        self, request: pb.ReadFileRequest, context: CallContext
    ) -> pb.ReadFileResponse:
        return await reading.read_file(request, self._reach(request.workspace, context))

    async def write_file(
        self, request: pb.WriteFileRequest, context: CallContext
    ) -> pb.WriteFileResponse:
        place = self._reach(request.workspace, context).locate_for_writing(request.path)
        return await asyncio.to_thread(editing.write_file, place, request.content, self._locks())

    async def edit_file(
        self, request: pb.EditFileRequest, context: CallContext
    ) -> pb.EditFileResponse:
        reach = self._reach(request.workspace, context)
        return await asyncio.to_thread(editing.edit_file, request, reach, self._locks())

    async def apply_patch(
        self, request: pb.ApplyPatchRequest, context: CallContext
    ) -> pb.ApplyPatchResponse:
        reach = self._reach(request.workspace, context)
        return await asyncio.to_thread(applying.apply_patch, request.patch, reach, self._locks())

    async def list_roots(
        self, request: pb.ListRootsRequest, context: CallContext
    ) -> pb.ListRootsResponse:
        return pb.ListRootsResponse(roots=[printable(str(root)) for root in context.roots])

    async def grep(self, request: pb.GrepRequest, context: CallContext) -> pb.GrepResponse:
        return await finding.grep(request, self._reach(request.workspace, context))

    async def glob(self, request: pb.GlobRequest, context: CallContext) -> pb.GlobResponse:
        return await finding.glob(request, self._reach(request.workspace, context))

    async def list_dir(
        self, request: pb.ListDirRequest, context: CallContext
    ) -> pb.ListDirResponse:
        reach = self._reach(request.workspace, context)
        return await asyncio.to_thread(listing.list_dir, request, reach)

    async def write_test(
        self, request: pb.WriteTestRequest, context: CallContext
    ) -> pb.WriteTestResponse:
        reach = self._reach(request.workspace, context)
        return await asyncio.to_thread(new_tests.write_test, request, reach, self._locks())

    async def run_tests(
        self, request: testing_pb2.RunTestsRequest, context: CallContext
    ) -> testing_pb2.RunTestsResponse:
        if self._runs is None:
            from ferrum.services.coding.testing.runs import TestRuns

            self._runs = TestRuns(self.clients, self.settings.home)
        return await self._runs.run(request, context)

    async def get_fix_prompt(
        self, request: testing_pb2.GetFixPromptRequest, context: CallContext
    ) -> testing_pb2.GetFixPromptResponse:
        text = prompts.fix_tests(request.tests, choose_workspace(context, request.workspace))
        return testing_pb2.GetFixPromptResponse(text=text)

    async def get_test_first_prompt(
        self, request: testing_pb2.GetTestFirstPromptRequest, context: CallContext
    ) -> testing_pb2.GetTestFirstPromptResponse:
        text = prompts.test_first(request.task, choose_workspace(context, request.workspace))
        return testing_pb2.GetTestFirstPromptResponse(text=text)

    async def git_status(
        self, request: pb.GitStatusRequest, context: CallContext
    ) -> pb.GitStatusResponse:
        return await status.git_status(request, self._reach(request.workspace, context))

    async def git_diff(
        self, request: pb.GitDiffRequest, context: CallContext
    ) -> pb.GitDiffResponse:
        return await diff.git_diff(request, self._reach(request.workspace, context))

    async def git_commit(
        self, request: pb.GitCommitRequest, context: CallContext
    ) -> pb.GitCommitResponse:
        return await commit.git_commit(request, self._reach(request.workspace, context))

    @property
    def busy(self) -> bool:
        return self._runs is not None and self._runs.busy

    async def end_work(self) -> None:
        if self._runs is not None:
            await self._runs.aclose()

    async def aclose(self) -> None:
        await self.end_work()

    def _reach(self, workspace: str, context: CallContext) -> Reach:
        return Reach(context, self.settings.home, workspace)

    def _locks(self) -> Path:
        return self.settings.folder("locks")
