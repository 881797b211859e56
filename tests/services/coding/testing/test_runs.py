import secrets
from dataclasses import replace

import pytest

from ferrum.client import InvalidArgumentError, NotFoundError, PermissionDeniedError
from tests.services.runner.support import processes_with
from tests.support import eventually


async def test_a_long_run_answers_running_and_can_be_waited_for(run_tests, context):
    started = await run_tests({"test_a.py": "def test_a(): pass"}, replace(context, patience=0))
    ended = await run_tests(job_id=started["job_id"])

    assert (started["status"], ended["status"]) == ("running", "passed")
    assert ended["job_id"] == started["job_id"]


async def test_a_cancelled_run_leaves_no_process(run_tests, runs, context):
    nap = f"90.{secrets.randbelow(10**12)}"
    started = await run_tests(context=replace(context, patience=0), command=["sleep", nap])
    await eventually(lambda: processes_with(nap))
    assert runs.busy

    cancelled = await run_tests(job_id=started["job_id"], cancel=True)

    assert (cancelled["status"], cancelled["message"]) == ("error", "the run was cancelled")
    assert not runs.busy
    await eventually(lambda: not processes_with(nap))


async def test_an_empty_workspace_has_no_tests(run_tests):
    assert (await run_tests())["status"] == "no_tests"


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"paths": ["absent.py"]}, NotFoundError),
        ({"paths": ["-k"]}, NotFoundError),
        ({"paths": ["x" * 4000]}, NotFoundError),
        ({"paths": [""]}, InvalidArgumentError),
        ({"paths": ["../user"]}, PermissionDeniedError),
        ({"paths": ["link"]}, PermissionDeniedError),
        ({"report": "junit.xml"}, InvalidArgumentError),
        ({"command": ["true"], "report": "../junit.xml"}, InvalidArgumentError),
        ({"cancel": True}, InvalidArgumentError),
        ({"job_id": "run-0"}, NotFoundError),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_a_wrong_request_is_refused(run_tests, workspace, environ, fields, error):
    (workspace / "link").symlink_to(environ["HOME"])

    with pytest.raises(error):
        await run_tests(**fields)
