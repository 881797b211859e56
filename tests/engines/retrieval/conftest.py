from contextlib import ExitStack, closing

import pytest

from ferrum.core.database import Database
from ferrum.engines.retrieval import Corpus, Passage, create_passages


class Process:
    """A corpus as one process has it, by texts instead of ids."""

    def __init__(self, settings):
        self.database = Database(settings, "test", [create_passages])
        self.corpus = Corpus(self.database, settings)

    async def add(self, *texts, scope="s", **fields):
        prepared = await self.corpus.prepare(Passage(scope, text, **fields) for text in texts)
        return await self.database.write(lambda tx: self.corpus.add(tx, prepared))

    async def remove(self, *ids):
        await self.database.write(lambda tx: self.corpus.remove(tx, ids))

    async def find(self, query, limit=10, scopes=("s",), among=None):
        self.found = await self.corpus.search(scopes, query, limit, among)
        ids = [hit.id for hit in self.found.hits]
        texts = await self.database.read(lambda tx: self.corpus.texts(tx, ids))
        return [texts[id] for id in ids]

    def close(self):
        self.corpus.close()
        self.database.close()


@pytest.fixture
def start(settings):
    with ExitStack() as stack:
        yield lambda settings=settings: stack.enter_context(closing(Process(settings)))


@pytest.fixture
def process(start):
    return start()
