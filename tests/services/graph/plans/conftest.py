import secrets
from contextlib import closing

import pytest

from ferrum.core.settings import Settings
from ferrum.services.graph.graph import Graph
from ferrum.services.graph.plans import Plans
from ferrum.services.graph.storage import Store
from tests.services.graph.plans.support import Clock


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def store(request, tmp_path_factory):
    environ = {"FERRUM_HOME": str(tmp_path_factory.mktemp("data"))}
    if request.param == "postgres":
        environ["FERRUM_DATABASE_URL"] = request.getfixturevalue("postgres")()
    with closing(Store.open(Settings.load(environ))) as store:
        yield store


@pytest.fixture
def graph(store):
    """Empty, since it has a name of its own."""
    return Graph.over(store, secrets.token_hex(8))


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def plans(store, graph, clock):
    return Plans(store, graph.name, clock=clock)
