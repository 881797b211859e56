from dataclasses import replace
from datetime import datetime

import pytest

from ferrum.client import Ferrum
from ferrum.client.context import OPERATOR, USE


@pytest.fixture
def caller(dispatcher, context):
    """Makes a client whose context differs as it is told."""
    return lambda **changes: Ferrum(dispatcher, replace(context, **changes)).metering


@pytest.fixture
def metering(caller):
    return caller()


@pytest.fixture
def operator(caller):
    return caller(scopes=frozenset({USE, OPERATOR}))


@pytest.fixture
def set_clock(monkeypatch):
    def set_to(time):
        time_us = int(datetime.fromisoformat(time).timestamp()) * 10**6
        monkeypatch.setattr("ferrum.services.metering.clock.now", lambda: time_us)

    return set_to
