import pytest

from ferrum.client import Ferrum
from ferrum.core.settings import Settings
from tests.services.markets.sources import Sources


@pytest.fixture
def sources(monkeypatch):
    monkeypatch.setattr("ferrum.services.markets.upstream._FIRST_WAIT", 0.001)
    with Sources() as sources:
        yield sources


@pytest.fixture
def settings(environ, sources):
    environ |= sources.variables
    return Settings.load(environ)


@pytest.fixture
def markets(dispatcher, context):
    return Ferrum(dispatcher, context).markets
