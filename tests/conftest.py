import asyncio
import os
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from pathlib import Path
from unittest import mock

import pytest
from huggingface_hub import try_to_load_from_cache
from hypothesis import settings as hypothesis_settings

from ferrum.client import CallContext, Ferrum
from ferrum.client.daemon import DaemonChannel
from ferrum.client.grpc_channel import GrpcChannel
from ferrum.core.collector import spare_the_collector
from ferrum.core.settings import Settings
from ferrum.engines.retrieval.model import Model
from ferrum.host.dispatch import Dispatcher
from ferrum.host.grpc_door import local_callers, serve_grpc
from ferrum.host.registry import SERVERS
from tests.postgres import postgres_server
from tests.support import require

hypothesis_settings.register_profile("ferrum", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("ferrum")
spare_the_collector()
os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"  # or importing that SDK warns

# The programs under test would inherit a signal that is ignored, as under nohup, but not a handler.
for _number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(_number) is signal.SIG_IGN:
        signal.signal(_number, lambda *_: None)


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture
def workspace(tmp_path):
    folder = tmp_path.resolve() / "workspace"
    folder.mkdir()
    return folder


@pytest.fixture
def home(tmp_path):
    return tmp_path.resolve() / "data"


@pytest.fixture
def environ(tmp_path, home, request):
    """The variables of a user with an empty home folder. A daemon started in the test is ended."""
    user = tmp_path.resolve() / "user"
    user.mkdir()
    (user / ".gitconfig").write_text("[user]\n\tname = Test\n\temail = test@example.org\n")
    variables = {
        "PATH": os.environ["PATH"],
        "HOME": str(user),
        "XDG_CONFIG_HOME": str(user / ".config"),
        "GIT_CONFIG_NOSYSTEM": "1",
        "LANG": "C.UTF-8",
        "FERRUM_HOME": str(home),
        "FERRUM_EMBEDDING_MODEL": "none",
    }
    if "embeddings" in request.fixturenames:
        variables["FERRUM_EMBEDDING_MODEL"] = request.getfixturevalue("embeddings")
    yield variables
    if (home / "daemon").is_dir():
        with ThreadPoolExecutor() as thread:  # the test's own event loop may still be open here
            thread.submit(asyncio.run, _stop_daemon(home)).result()


@pytest.fixture(scope="session")
def embeddings():
    """The folder of the real embedding model. A test that asks for it has it in `environ`."""
    model = Model(Settings.embedding_model, Path(os.devnull))
    with mock.patch("ferrum.engines.retrieval.model._WAIT_SECONDS", 600):
        require(model.encoder(), f"the embedding model: {model.absence}")
    return str(Path(try_to_load_from_cache(model.name, "tokenizer.json")).parent)


async def _stop_daemon(home):
    async with aclosing(DaemonChannel(home, {})) as channel:
        await channel.stop()


@pytest.fixture
def settings(environ):
    return Settings.load(environ)


@pytest.fixture
def context(workspace, environ):
    return CallContext.local([workspace], environ)


@pytest.fixture
async def dispatcher(settings):
    """Every server, resident or not, in this process."""
    dispatcher = Dispatcher(lambda name: SERVERS[name].servicer()(settings, dispatcher))
    async with aclosing(dispatcher):
        yield dispatcher


@pytest.fixture(params=["in_process", "grpc"])
async def on_each_channel(request, dispatcher, context):
    """A client, once on each kind of channel."""
    if request.param == "in_process":
        yield Ferrum(dispatcher, context)
        return
    services = [server.descriptor() for server in SERVERS.values()]
    with tempfile.TemporaryDirectory() as folder:
        address = f"unix:{folder}/socket"
        async with (
            serve_grpc(dispatcher, services, address, local_callers("secret")),
            aclosing(GrpcChannel(address, "secret")) as channel,
        ):
            yield Ferrum(channel, context)


@pytest.fixture
def ferrum(on_each_channel):
    return on_each_channel


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as new_database:
        yield new_database


@pytest.fixture(params=["sqlite", "postgres"])
def stored_settings(request, environ):
    """Settings, once for each database. A module makes them its own by overriding `settings`."""
    if request.param == "postgres":
        environ["FERRUM_DATABASE_URL"] = request.getfixturevalue("postgres")()
    return Settings.load(environ)
