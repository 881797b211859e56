import pytest

from ferrum.client import Ferrum
from ferrum.services.knowledge.parser import Parser
from ferrum.services.knowledge.parsing import parse
from tests.services.knowledge.support import Library


@pytest.fixture
def library(dispatcher, context):
    return Library(Ferrum(dispatcher, context).knowledge)


@pytest.fixture
def no_parser_process(monkeypatch):
    """The same parsers run in this process, for tests in which a child only costs time."""

    async def chunks(parser, path, data):
        return parse(path.suffix.lower(), data)

    monkeypatch.setattr(Parser, "chunks", chunks)
