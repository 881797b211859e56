"""Fixtures with which a module's tests share their servers, data folder and workspace's path.

The databases are then made once, and the baseline of a tree that several tests have is run once.
"""

import os
import shutil
from contextlib import aclosing

import pytest

from ferrum.core.settings import Settings
from ferrum.host.dispatch import Dispatcher
from ferrum.host.registry import SERVERS
from tests.support import write_files

__all__ = ["dispatcher", "environ", "home", "shared", "workspace"]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("shared").resolve()


@pytest.fixture(scope="module")
def home(shared):
    return shared / "data"


@pytest.fixture(scope="module")
def environ(shared, home):
    write_files(shared, {"user/.gitconfig": "[user]\n\tname = Test\n\temail = test@example.org\n"})
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(shared / "user"),
        "XDG_CONFIG_HOME": str(shared / "user/.config"),
        "GIT_CONFIG_NOSYSTEM": "1",
        "LANG": "C.UTF-8",
        "FERRUM_HOME": str(home),
        "FERRUM_EMBEDDING_MODEL": "none",
    }


@pytest.fixture(scope="module")
async def dispatcher(environ):
    settings = Settings.load(environ)
    dispatcher = Dispatcher(lambda name: SERVERS[name].servicer()(settings, dispatcher))
    async with aclosing(dispatcher):
        yield dispatcher


@pytest.fixture
def workspace(shared):
    shutil.rmtree(folder := shared / "workspace", ignore_errors=True)
    folder.mkdir()
    return folder
