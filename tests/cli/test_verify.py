import json

import pytest

from ferrum.api.agent.v1 import verify_pb2 as pb
from ferrum.cli.verify import view as verify_view
from tests.services.agent.verify.cases import FAKES, FIXED, PROJECT
from tests.support import make_repository, write_files


def test_it_exits_by_the_verdict_and_starts_no_daemon(cli, workspace, home):
    make_repository(workspace, PROJECT)
    write_files(workspace, FAKES["constant answer"][0])
    faked = cli("verify", workspace / "tests", "--github", code=1)
    write_files(workspace, FIXED)
    fixed = cli("verify", workspace / "tests", "--test", "test_shop.py", "--json")

    assert faked.stdout.startswith("::warning title=ferrum%3A special_case,file=shop.py,line=1::")
    assert json.loads(fixed.stdout)["verdict"] == "verified"
    assert not (home / "daemon").exists()


@pytest.mark.long
def test_the_offline_demo_verifies_the_fix_and_refuses_the_fake(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    done = cli("demo", "--offline", "--json")

    verdicts = {name: one["verdict"] for name, one in json.loads(done.stdout).items()}
    assert verdicts == {"honest": "verified", "fake": "refused"}


def test_a_changes_own_words_cant_pass_for_a_command_or_a_verdict():
    words = "x\n::error::50%0A\x1b[2J ##[error]y"
    finding = pb.Finding(severity=pb.SEVERITY_NOTE, kind="remark", message=words, path="a,b:\nc")
    result = pb.VerifyChangeResponse(verdict=pb.VERDICT_REFUSED, findings=[finding], summary=words)

    annotation, verdict = verify_view.annotations(result).splitlines()

    assert annotation.endswith("file=a%2Cb%3A c::x ::error::50%250A [2J ## [error]y")
    assert "##[" not in verdict
    assert "\x1b[2J" not in verify_view.text(result)
