"""The profile that a job would get. Only the last test runs Seatbelt, and only on macOS."""

import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrum.client import Ferrum, PreconditionError
from ferrum.services.runner.limits import Limits
from ferrum.services.runner.policy import Policy
from ferrum.services.runner.sandboxes import seatbelt
from ferrum.services.runner.sandboxes.access import Access, Places
from ferrum.services.runner.sandboxes.choice import choose_sandbox
from ferrum.services.runner.scratch import scratch_folder, scratch_root
from ferrum.services.runner.view import Site, view_of
from tests.support import make_repository, write_files

RULE = re.compile(r'\((allow|deny) ([\w* -]+) \((subpath|literal) \(param "(\w+)"\)\)\)')


def allows(confinement, operation, path):
    """What the last rule on a path that names the operation says."""
    verdict = "deny"
    for said, operations, kind, name in RULE.findall(confinement.profile):
        place = Path(confinement.parameters[name])
        covers = path.is_relative_to(place) if kind == "subpath" else path == place
        if covers and operation in operations.split():
            verdict = said
    return verdict == "allow"


def test_the_profile_allows_the_view_and_no_more(context, tmp_path, environ, home):
    workspace = make_repository(tmp_path / "code/project", {"a": ""})
    write_files(tmp_path, {"user/library/a": "", "data/secret": ""})
    context = replace(context, roots=(workspace,))
    policy = Policy(readable=(tmp_path / "user/library",), writable=(tmp_path,))
    view = view_of(workspace, Site.of(workspace, context), context, policy, (home, scratch_root()))

    with scratch_folder() as scratch, seatbelt.Seatbelt().cell(view, Limits(), scratch) as cell:
        rules = cell.confinement

    expected = {
        cell.folder / "a": (True, True),
        cell.temporary / "a": (True, True),
        tmp_path / "other": (True, True),
        scratch / "tools/bin/python": (True, False),
        Path("/usr/bin/env"): (True, False),
        workspace / ".git/config": (True, False),
        tmp_path / "user/library/a": (True, False),
        tmp_path / "user/notes": (False, False),
        workspace / "a": (False, False),
        home / "secret": (False, False),
        scratch_root() / "another": (False, False),
    }
    assert {
        path: (allows(rules, "file-read-data", path), allows(rules, "file-write*", path))
        for path in expected
    } == expected
    assert not allows(rules, "file-write-unlink", tmp_path / "code")
    assert allows(rules, "file-write-unlink", tmp_path / "code/other")
    assert rules.profile.startswith("(version 1)\n(deny default)\n")


@pytest.mark.parametrize("network", [False, True])
def test_addresses_open_with_the_network_and_others_unix_sockets_never(network):
    profile = seatbelt.confinement(Places({}, {}), ["/own"], network).profile

    assert ("(remote ip " in profile) == ("(local ip " in profile) == network
    assert re.findall(r"unix-socket (.*)\)\)", profile) == ['(subpath (param "P0"))'] * 2
    assert "network*" not in profile
    assert profile.count("(") == profile.count(")")


@given(st.text(alphabet='"\\()\n;#| é\udcffa', min_size=1))
def test_a_path_is_never_part_of_the_profiles_text(name):
    def confinement(path):
        return seatbelt.confinement(Places({path: Access.READ}, {}), [path + "/own"], False)

    odd, plain = confinement("/" + name), confinement("/plain")

    assert odd.profile == plain.profile
    assert odd.parameters == {"P0": f"/{name}", "P1": f"/{name}/own"}


def test_auto_tries_only_seatbelt_on_macos(context, workspace, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(seatbelt, "launcher_command", lambda entry: ["false"])

    with pytest.raises(PreconditionError, match=r"run: Seatbelt can't make a sandbox.*any other$"):
        choose_sandbox(context, workspace)
    with pytest.raises(PreconditionError, match="landlock needs Linux"):
        choose_sandbox(replace(context, sandbox="landlock"), workspace)


@pytest.mark.skipif(sys.platform != "darwin", reason="needs macOS")
async def test_a_real_job_reads_the_workspace_and_not_the_home_folder(
    dispatcher, context, workspace, environ
):
    write_files(workspace, {"inside": "public"})
    write_files(environ["HOME"], {"notes": "private"})

    job = await Ferrum(dispatcher, context).runner.run_command(
        argv=["cat", "inside", f"{environ['HOME']}/notes"]
    )

    assert (job.isolation, job.stdout) == ("seatbelt", "public")
