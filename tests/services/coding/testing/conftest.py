from contextlib import aclosing

import pytest

from ferrum.api.coding.v1 import testing_pb2 as pb
from ferrum.client import Ferrum, to_json
from ferrum.services.coding.testing.runs import TestRuns
from tests.services.runner.support import make_venv
from tests.support import require_program, write_files


@pytest.fixture
async def runs(dispatcher, home):
    async with aclosing(TestRuns(lambda context: Ferrum(dispatcher, context), home)) as runs:
        yield runs


@pytest.fixture
def run_tests(runs, context, workspace):
    """Write files to the workspace and run tests. The answer is JSON, with `by_id` added."""

    async def run(files=None, context=context, **fields):
        write_files(workspace, files or {})
        answer = to_json(await runs.run(pb.RunTestsRequest(**fields), context))
        return answer | {"by_id": {result["id"]: result for result in answer["results"]}}

    return run


@pytest.fixture(params=["bubblewrap", "landlock"])
def sandbox(request):
    if request.param == "bubblewrap":
        require_program("bwrap")
    return request.param


@pytest.fixture(params=["pytest", "unittest"])
def framework(request, workspace):
    """What runs a project of unittest cases: unittest, if its environment has no pytest."""
    if request.param == "unittest":
        make_venv(workspace / ".venv")
    return request.param
