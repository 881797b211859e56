import threading

import pytest

from ferrum.cli.common import embeddings
from ferrum.engines.retrieval import model


@pytest.mark.parametrize(
    "words",
    ["memory store tea", "kb search tea", "persona log add tea", 'call memory_store {"text":"a"}'],
)
def test_a_command_answers_and_then_sees_a_slow_download_through(cli, monkeypatch, words):
    answered, fetched = threading.Event(), threading.Event()
    monkeypatch.setattr(model, "_WAIT_SECONDS", 0)
    monkeypatch.setattr(model.Model, "files", lambda _: None)
    monkeypatch.setattr(model.Model, "_fetch", lambda _: answered.wait() and fetched.set())
    monkeypatch.setattr(embeddings, "note", lambda _: answered.set())
    cli(*words.split(), code=int("kb" in words), FERRUM_EMBEDDING_MODEL="slow/model")
    assert fetched.is_set()
