from contextlib import aclosing, asynccontextmanager
from dataclasses import replace

import pytest

from ferrum.client import Ferrum
from ferrum.client.context import OPERATOR, USE
from ferrum.host.resident import Resident


@pytest.fixture
def opened(context):
    """An operator's client of the data that some settings name."""

    @asynccontextmanager
    async def opened(settings):
        async with aclosing(Resident(settings)) as host:
            yield Ferrum(host, replace(context, scopes=frozenset({USE, OPERATOR})))

    return opened
