import asyncio
from contextlib import aclosing
from dataclasses import replace

import pytest

from ferrum.client import LimitExceededError, NotFoundError
from ferrum.core.operations import MAX_RUNNING, Operations


@pytest.fixture
async def operations():
    async with aclosing(Operations("job")) as operations:
        yield operations


async def test_work_outlasts_the_callers_patience(operations, context):
    finish = asyncio.Event()
    task = await operations.run("a", finish.wait(), replace(context, patience=0.01))
    assert not task.done()
    assert operations.busy
    finish.set()
    assert (await operations.wait("a", context)).result() is True
    assert not operations.busy


async def test_a_caller_that_leaves_before_it_has_the_id_cancels_the_work(operations, context):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(operations.run("a", asyncio.Event().wait(), context), 0.01)
    assert (await operations.wait("a", context)).cancelled()


async def test_work_is_hidden_from_callers_with_other_roots(operations, context, tmp_path):
    await operations.run("a", asyncio.sleep(0), context)
    for stranger in (replace(context, roots=(tmp_path / "x",)), replace(context, principal="x")):
        with pytest.raises(NotFoundError):
            await operations.cancel("a", stranger)


async def test_too_much_work_at_once_is_refused(operations, context):
    for number in range(MAX_RUNNING):
        operations.start(str(number), asyncio.sleep(60), context)
    with pytest.raises(LimitExceededError, match="64 jobs are running"):
        operations.start("more", asyncio.sleep(60), context)
