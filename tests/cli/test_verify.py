import json

from ferrum.api.agent.v1 import verify_pb2 as pb
from ferrum.cli import verify_view
from tests.services.agent.verify.cases import FAKES, FIXED, PROJECT
from tests.support import make_repository, run_cli, write_files


def test_it_exits_by_the_verdict_and_starts_no_daemon(environ, workspace, home):
    make_repository(workspace, PROJECT)
    write_files(workspace, FAKES["constant answer"][0])
    faked = run_cli("verify", workspace / "tests", "--github", environ=environ)
    write_files(workspace, FIXED)
    fixed = run_cli(
        "verify", workspace / "tests", "--test", "test_shop.py", "--json", environ=environ
    )

    assert (faked.returncode, fixed.returncode) == (1, 0)
    assert faked.stdout.startswith("::warning title=ferrum%3A special_case,file=shop.py,line=1::")
    assert json.loads(fixed.stdout)["verdict"] == "verified"
    assert not (home / "daemon").exists()


def test_the_offline_demo_verifies_the_fix_and_refuses_the_fake(environ, tmp_path):
    done = run_cli("demo", "--offline", "--json", environ=environ | {"TMPDIR": str(tmp_path)})

    verdicts = {name: one["verdict"] for name, one in json.loads(done.stdout).items()}
    assert (done.returncode, verdicts) == (0, {"honest": "verified", "fake": "refused"})


def test_a_changes_own_words_cant_pass_for_a_command_or_a_verdict():
    words = "x\n::error::50%0A\x1b[2J ##[error]y"
    finding = pb.Finding(severity=pb.SEVERITY_NOTE, kind="remark", message=words, path="a,b:\nc")
    result = pb.VerifyChangeResponse(verdict=pb.VERDICT_REFUSED, findings=[finding], summary=words)

    annotation, verdict = verify_view.annotations(result).splitlines()

    assert annotation.endswith("file=a%2Cb%3A c::x ::error::50%250A [2J ## [error]y")
    assert "##[" not in verdict
    assert "\x1b[2J" not in verify_view.text(result)
