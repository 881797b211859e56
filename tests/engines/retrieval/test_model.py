"""Getting the model, from a hub on loopback."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from ferrum.engines.retrieval.model import Model
from tests.postgres import free_port
from tests.services.inference.hub_mock import MODEL, HubMock
from tests.support import run_cli, write_files


def search(environ):
    done = run_cli("call", "memory_search", '{"query": "dog", "namespace": "n"}', environ=environ)
    return json.loads(done.stdout)


@pytest.fixture
def user(environ, tmp_path):
    variables = {"FERRUM_EMBEDDING_MODEL": MODEL, "HF_HOME": str(tmp_path / "hf")}
    return environ | variables | {"no_proxy": "127.0.0.1"}


def test_search_is_lexical_until_the_model_has_come(embeddings, user, home):
    user["HF_ENDPOINT"] = f"http://127.0.0.1:{free_port()}"
    run_cli("call", "memory_store", '{"text": "A puppy", "namespace": "n"}', environ=user)
    names = ("tokenizer.json", "onnx/model.onnx")
    with closing(HubMock({name: Path(embeddings, name).read_bytes() for name in names})) as hub:
        user["HF_ENDPOINT"] = hub.url
        waiting = search(user)
        (home / "embedding-failure").unlink()  # as five minutes would do
        ready = search(user)
    assert (waiting["mode"], "couldn't be downloaded" in waiting["note"]) == ("lexical", True)
    assert (ready["mode"], ready["results"][0]["text"]) == ("hybrid", "A puppy")
    assert search(user)["mode"] == "hybrid"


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
