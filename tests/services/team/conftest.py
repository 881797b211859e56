import asyncio
from dataclasses import replace

import pytest

from ferrum.client import Ferrum
from ferrum.client.context import OPERATOR, USE
from tests.engines.used_folder import with_queues
from tests.services.team.support import PROJECT, Desk
from tests.support import make_repository


@pytest.fixture
def home(home):
    return with_queues(home)


@pytest.fixture
def ferrum(dispatcher, context):
    return Ferrum(dispatcher, context)


@pytest.fixture
def operator(ferrum):
    return ferrum.using(replace(ferrum.context, scopes=frozenset({USE, OPERATOR})))


@pytest.fixture
def repository(workspace):
    return make_repository(workspace, PROJECT)


@pytest.fixture
async def desk(ferrum):
    serving = asyncio.create_task((desk := Desk(ferrum.mail)).serve())
    yield desk
    assert serving.cancel(), serving.exception()
    await asyncio.wait([serving])


@pytest.fixture
def writers(desk):
    desk.replies["task_request"] = lambda request: f"On {request['task'].partition('.')[2]}."
    return desk
