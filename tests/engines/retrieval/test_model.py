"""Getting the model, from a hub on loopback."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from ferrum.engines.retrieval.model import Model, shared_model
from tests.services.inference.hub_mock import MODEL, HubMock
from tests.support import write_files


@pytest.fixture
def hub(embeddings, tmp_path, monkeypatch):
    monkeypatch.setattr("ferrum.engines.retrieval.model._WAIT_SECONDS", 600)
    names = ("tokenizer.json", "onnx/model.onnx")
    files = {name: Path(embeddings, name).read_bytes() for name in names}
    with closing(HubMock(files)) as hub, hub.for_this_process(tmp_path / "hf", monkeypatch):
        yield hub


@pytest.mark.long
async def test_search_is_lexical_until_the_model_has_come(hub, start, settings, home):
    def new_process():
        shared_model.cache_clear()
        return start(replace(settings, embedding_model=MODEL))

    hub.refusals[""] = 503
    await new_process().add("A puppy")
    hub.refusals.clear()

    waiting = new_process()
    assert (await waiting.find("dog"), waiting.found.mode) == ([], "lexical")
    assert "couldn't be downloaded" in waiting.found.note

    (home / "embedding-failure").unlink()  # as five minutes would do
    ready = new_process()
    assert (await ready.find("dog"), ready.found.mode) == (["A puppy"], "hybrid")

    hub.refusals[""] = 503
    assert await new_process().find("dog") == ["A puppy"]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({}, "must hold tokenizer.json"),
        ({"tokenizer.json": "{", "model.onnx": ""}, "can't be loaded"),
    ],
)
def test_a_folder_that_is_no_model_says_why(tmp_path, files, words):
    write_files(tmp_path, files)
    model = Model(str(tmp_path), tmp_path / "failure")
    assert (model.encoder(), words in model.absence) == (None, True)
