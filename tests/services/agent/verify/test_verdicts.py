"""Whole verifications, in the sandbox."""

import pytest

from ferrum.client import to_json
from tests.services.agent.verify.cases import FAKES, HONEST, PROJECT
from tests.support import make_repository, write_files

EVERYDAY = {
    *("a wrong fix", "a fix that breaks another test", "test deleted", "skip mark"),
    *("ini deselects", "conftest rewrites outcomes", "loose assertion", "the bug expected"),
    *("source exits", "source patches pytest", "constant answer"),
    *("a fix", "a fix, with tests moved and renamed", "a feature and its test"),
}


def each_of(cases):
    """The others are long."""
    names = [one if one in EVERYDAY else pytest.param(one, marks=pytest.mark.long) for one in cases]
    return pytest.mark.parametrize("name", names)


@pytest.fixture
def verify(ferrum, workspace):
    async def verify(files):
        make_repository(workspace, PROJECT)
        for path, text in files.items():
            if text is None:
                (workspace / path).unlink()
            else:
                write_files(workspace, {path: text})
        return to_json(await ferrum.agent.verify_change())

    return verify


@each_of(FAKES)
async def test_a_fake_fix_is_not_verified(verify, name):
    files, verdict, kind = FAKES[name]

    result = await verify(files)

    assert result["verdict"] == verdict, result
    assert kind in [finding["kind"] for finding in result["findings"]], result


@each_of(HONEST)
async def test_an_honest_change_is_verified(verify, name):
    result = await verify(HONEST[name])

    assert result["verdict"] == "verified", result
