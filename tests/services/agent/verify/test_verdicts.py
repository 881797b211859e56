"""Whole verifications, in the sandbox. They share a checkout, and so its cached baseline."""

import os

import pytest

from ferrum.client import CallContext, Ferrum, to_json
from tests.services.agent.verify.cases import FAKES, HONEST, PROJECT
from tests.support import git, make_repository, write_files


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("verify").resolve()


@pytest.fixture
def home(shared):
    return shared / "data"


@pytest.fixture(scope="module")
def checkout(shared):
    return make_repository(shared / "shop", PROJECT)


@pytest.fixture
def verify(dispatcher, checkout):
    async def verify(files):
        git(checkout, "reset", "--hard")
        git(checkout, "clean", "-fd")
        write_files(checkout, {path: text for path, text in files.items() if text is not None})
        for path in files.keys() - {path for path, text in files.items() if text is not None}:
            (checkout / path).unlink()
        context = CallContext.local([checkout], {"PATH": os.environ["PATH"]})
        return to_json(await Ferrum(dispatcher, context).agent.verify_change())

    return verify


@pytest.mark.parametrize("name", FAKES)
async def test_a_fake_fix_is_not_verified(verify, name):
    files, verdict, kind = FAKES[name]

    result = await verify(files)

    assert result["verdict"] == verdict, result
    assert kind in [finding["kind"] for finding in result["findings"]], result


@pytest.mark.parametrize("name", HONEST)
async def test_an_honest_change_is_verified(verify, name):
    result = await verify(HONEST[name])

    assert result["verdict"] == "verified", result
