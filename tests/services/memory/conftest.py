import pytest

from ferrum.client import Ferrum


@pytest.fixture
def settings(stored_settings):
    return stored_settings


@pytest.fixture
def memory(dispatcher, context):
    """A client in this process only, for tests in which the channel plays no part."""
    return Ferrum(dispatcher, context).memory
