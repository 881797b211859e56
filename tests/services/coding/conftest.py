import os

import pytest

from ferrum.client import Ferrum
from ferrum.services.coding.paths import Reach


@pytest.fixture
def ferrum(dispatcher, context):
    """In this process alone. The tests to which the channel matters take `on_each_channel`."""
    return Ferrum(dispatcher, context)


@pytest.fixture
def coding(ferrum):
    return ferrum.coding


@pytest.fixture
def reach(context, home):
    return Reach(context, home)


@pytest.fixture
def snapshot():
    """Everything under a folder but git's own files: bytes and mode, or a link's target."""

    def describe(path):
        if path.is_symlink():
            return os.readlink(path)
        return (path.read_bytes(), path.stat().st_mode) if path.is_file() else None

    return lambda folder: {
        str(path.relative_to(folder)): describe(path)
        for path in folder.rglob("*")
        if ".git" not in path.relative_to(folder).parts
    }
