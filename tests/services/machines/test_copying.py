import os

import pytest

from ferrum.client import (
    LimitExceededError,
    NotFoundError,
    PermissionDeniedError,
    PreconditionError,
)
from ferrum.services.machines import copying
from tests.support import write_files


async def test_a_folder_goes_in_and_comes_back_byte_for_byte(machines, dev, sh, workspace):
    files = {"-a b/$(x).txt": b"\xef\xbb\xbfone\r\n", "-a b/é/run": os.urandom(300_000)}
    write_files(workspace, files)
    (workspace / "-a b/é/run").chmod(0o755)
    assert (await machines.copy_in(id=dev, path="-a b", to="~/-in")).files == 2
    await sh("cd './-in/-a b'; ln é/run twin")
    assert (await machines.copy_out(id=dev, path="-in/-a b/", to="out")).files == 3
    for name, content in (files | {"-a b/twin": files["-a b/é/run"]}).items():
        assert (workspace / "out" / name).read_bytes() == content
    assert os.access(workspace / "out/-a b/é/run", os.X_OK)
    await machines.copy_in(id=dev, path=".", to="all")
    assert (await sh("ls all")).stdout == "-a b\nout\n"


async def test_nothing_is_replaced_unasked(machines, dev, sh, workspace):
    write_files(workspace, {"d/z": "mine"})
    await sh("mkdir d; echo a >d/a; chmod 600 d/a; echo theirs >d/z")
    with pytest.raises(PreconditionError, match="d/z exists"):
        await machines.copy_out(id=dev, path="d")
    assert os.listdir(workspace / "d") == ["z"]
    (workspace / "d/z").chmod(0o600)
    await machines.copy_out(id=dev, path="d", overwrite=True)
    assert [(workspace / "d" / name).stat().st_mode & 0o777 for name in "az"] == [0o600, 0o600]
    assert (workspace / "d/z").read_text() == "theirs\n"


async def test_a_copy_stays_in_the_workspace_and_out_of_git(machines, dev, sh, workspace, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (workspace / "way").symlink_to(outside)
    await sh("mkdir -p d/.git/hooks way; : >d/.git/hooks/x; : >way/x; ln -s /etc d/l; mkfifo d/p")
    copied = await machines.copy_out(id=dev, path="d")
    assert sorted(copied.left_out) == ["d/.git", "d/l", "d/p"]
    assert not os.listdir(workspace / "d")
    for refused in (
        machines.copy_out(id=dev, path="way"),
        machines.copy_out(id=dev, path="d", to=".."),
        machines.copy_in(id=dev, path="way"),
        machines.copy_in(id=dev, path="../outside"),
    ):
        with pytest.raises(PermissionDeniedError, match="outside the workspace"):
            await refused
    assert not os.listdir(outside)


async def test_what_is_missing_or_too_large(machines, dev, sh, workspace, monkeypatch):
    for copy in (machines.copy_in, machines.copy_out):
        with pytest.raises(NotFoundError, match="nope"):
            await copy(id=dev, path="nope")
    monkeypatch.setattr(copying, "MAX_BYTES", 100_000)
    write_files(workspace, {"large": bytes(200_000)})
    await sh("truncate -s 1G larger")
    with pytest.raises(LimitExceededError):
        await machines.copy_in(id=dev, path="large")
    with pytest.raises(LimitExceededError):
        await machines.copy_out(id=dev, path="larger")
    assert os.listdir(workspace) == ["large"]


async def test_neither_an_environment_nor_a_links_target_is_changed(machines, dev, sh, workspace):
    write_files(workspace, {"env/pyvenv.cfg": "", "real": "mine"})
    (workspace / "link").symlink_to("real")
    await sh("mkdir -p env/lib app/v; : >env/lib/x.pth; : >link; touch app/v/a app/v/pyvenv.cfg")
    assert (await machines.copy_out(id=dev, path="app")).left_out == ["app/v"]
    assert (await machines.copy_out(id=dev, path="env")).left_out == ["env"]
    with pytest.raises(PreconditionError, match="another kind"):
        await machines.copy_out(id=dev, path="link", overwrite=True)
    assert (os.listdir(workspace / "env"), (workspace / "real").read_text()) == (
        ["pyvenv.cfg"],
        "mine",
    )
