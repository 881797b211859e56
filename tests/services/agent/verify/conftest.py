import pytest

from ferrum.client import CallContext
from tests.services.agent.sharing import *  # noqa: F403


@pytest.fixture
def context(workspace, environ):
    """No model has a part in a verification."""
    return CallContext.local([workspace], environ)
