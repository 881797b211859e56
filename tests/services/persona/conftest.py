from dataclasses import replace

import pytest

from ferrum.client import Ferrum
from ferrum.client.context import OPERATOR, USE


@pytest.fixture
def environ(environ):
    """A hosted model without a key, so that no draft looks for the default one on the hub."""
    environ["FERRUM_MODEL"] = "claude-mock"
    return environ


@pytest.fixture
def agent(dispatcher, context):
    return Ferrum(dispatcher, context).persona


@pytest.fixture
def person(dispatcher, context):
    return Ferrum(dispatcher, replace(context, scopes=frozenset({USE, OPERATOR}))).persona
