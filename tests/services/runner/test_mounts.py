import os

import pytest

from ferrum.client import PreconditionError
from ferrum.services.runner.sandboxes.mounts import Mount, as_binds
from tests.services.runner.support import contents


def test_no_place_to_mount_on_is_made_through_a_link_in_the_tree(tmp_path):
    for name in "copy", "outside":
        (tmp_path / name).mkdir()
    (tmp_path / "copy/.venv").symlink_to(tmp_path / "outside")
    mounts = [Mount("write", "/p", f"{tmp_path}/copy"), Mount("read", "/p/.venv/bin", "/usr/bin")]

    with pytest.raises(PreconditionError, match="a link is above it"):
        as_binds(mounts, tmp_path / "root")
    assert contents(tmp_path / "outside") == {}


def test_an_empty_folder_hides_a_part_of_a_shown_one_and_holds_the_links_there(tmp_path):
    shown, root = tmp_path / "shown", tmp_path / "root"
    (shown / "home").mkdir(parents=True)
    mounts = [
        Mount("link", "/opt/home/python", "/usr/bin/python3"),
        Mount("empty", "/opt/home"),
        Mount("read", "/opt", str(shown)),
    ]

    binds = as_binds(mounts, root)

    assert binds[:2] == [mounts[2], Mount("read", "/opt/home", f"{root}/opt/home")]
    assert os.readlink(root / "opt/home/python") == "/usr/bin/python3"
    assert contents(shown) == {"home": None}
