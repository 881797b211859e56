import contextlib
import dataclasses

import pytest

from ferrum.client import Ferrum
from ferrum.services.inference import exllama
from ferrum.services.inference.checkpoint import Checkpoint
from ferrum.services.inference.convert import convert
from tests.services.inference import tiny_checkpoint
from tests.services.inference.hub_mock import HubMock
from tests.support import write_files


@pytest.fixture
def settings(settings, tmp_path, monkeypatch):
    """An empty model cache, and the CPU tier even where there is a GPU."""
    monkeypatch.setattr(exllama, "installed", lambda: False)
    return dataclasses.replace(settings, model_cache=tmp_path / "cache")


@pytest.fixture
def direct(dispatcher, context):
    """A client on the in-process channel alone, for slow tests in which the channel has no part."""
    return Ferrum(dispatcher, context)


@pytest.fixture
def tiny(tmp_path):
    """The name of a local model that babbles without end."""
    write_files(tmp_path / "tiny", tiny_checkpoint.files())
    return str(tmp_path / "tiny")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The hub that workers see, with an empty cache in `tmp_path / "hf"`."""
    with contextlib.closing(HubMock(tiny_checkpoint.files())) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name in ("HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"):
            monkeypatch.delenv(name, raising=False)
        yield hub


@pytest.fixture(scope="session")
def tiny_gguf(tmp_path_factory):
    """The same model as `tiny`, converted, which spares a test the puller's process."""
    folder = tmp_path_factory.mktemp("converted")
    write_files(folder, tiny_checkpoint.files())
    convert(Checkpoint(folder), folder / "model.gguf", lambda *_: None)
    return folder / "model.gguf"
