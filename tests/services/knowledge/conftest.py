import pytest

from ferrum.client import Ferrum
from tests.services.knowledge.support import Library


@pytest.fixture
def library(dispatcher, context):
    return Library(Ferrum(dispatcher, context).knowledge)
