import pytest

from ferrum.api.runner.v1 import runner_pb2 as pb
from tests.services.runner.support import changes, contents, processes_with
from tests.support import write_files


@pytest.fixture
def variant():
    return "unconfined"


async def test_a_job_reaches_everything_and_says_so_but_works_on_a_copy(sh, workspace, environ):
    write_files(environ["HOME"], {"notes": "private"})

    job = await sh('cat "$1/notes"; touch made', environ["HOME"])

    assert (job.isolation, job.stdout, changes(job)) == ("unconfined", "private", {"made": "added"})
    assert "there is no sandbox" in job.isolation_gaps[0]
    assert contents(workspace) == {}


async def test_limits_hold_and_no_process_survives(sh, allow, nap):
    allow(max_file_size=1000)
    job = await sh('(setsid sleep "$1" &); exec head -c 2000 /dev/zero > big', nap)

    assert job.status != pb.JOB_STATUS_EXITED
    assert "file" in job.message.lower()
    assert processes_with(nap) == []
