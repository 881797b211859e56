import os
from dataclasses import replace

import pytest

from ferrum.client import (
    CallContext,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    PreconditionError,
)
from ferrum.core.workspace import choose_workspace, find_program


@pytest.fixture
def two_roots(tmp_path):
    for name in ("api/src", "web"):
        (tmp_path / name).mkdir(parents=True)
    return CallContext.local([tmp_path / "api", tmp_path / "web"], {})


def test_with_several_roots_it_refuses_to_guess(two_roots):
    for name in ("", "src"):
        with pytest.raises(
            InvalidArgumentError, match=r"set `workspace` to one of .*api, .*web"
        ) as raised:
            choose_workspace(two_roots, name)
        assert raised.value.field == "workspace"


def test_a_root_goes_by_its_name_or_its_path(two_roots):
    api, web = two_roots.roots
    assert choose_workspace(two_roots, "web") == web
    assert choose_workspace(two_roots, str(api / "src")) == api / "src"


def test_a_workspace_stays_inside_the_roots(context, workspace):
    (workspace / "link").symlink_to(workspace.parent)
    for name in ("..", "link", str(workspace.parent)):
        with pytest.raises(PermissionDeniedError):
            choose_workspace(context, name)
    with pytest.raises(NotFoundError):
        choose_workspace(context, "absent")


def test_without_a_root_the_error_says_how_to_set_one():
    with pytest.raises(PreconditionError, match="--root DIR"):
        choose_workspace(CallContext())


def test_a_program_inside_a_root_is_never_trusted(context, workspace, tmp_path):
    for folder in (workspace, tmp_path):
        (folder / "tool").touch(0o755)
    context = replace(
        context, environment={"PATH": os.pathsep.join([".", str(workspace), str(tmp_path)])}
    )
    assert find_program("tool", context) == str(tmp_path / "tool")
