import json
import re

from tests.anthropic_mock import AnthropicMock
from tests.cli.test_run import hosted
from tests.services.agent.samples import FIX, PROJECT
from tests.support import git, make_repository, run_cli


def test_a_job_is_run_listed_shown_replayed_and_collected(environ, workspace, tmp_path):
    def job(*arguments, cwd=workspace):
        return run_cli("job", *arguments, environ=environ, cwd=cwd)

    script = r"printf 'out\033[2J'; echo err >&2; mkdir d; echo made > d/a.txt; exit 3"
    ran = job(
        "run", "--artifact", "**/*.txt", "--artifacts-to", tmp_path / "got", "sh", "-c", script
    )
    id = re.search(r"job-\w+", ran.stderr)[0]
    assert (ran.returncode, ran.stdout) == (1, "out\x1b[2J")
    assert ran.stderr.startswith(f"err\n{id}: exit 3")
    assert ("give --apply" in ran.stderr, (workspace / "d").exists()) == (True, False)
    assert (tmp_path / "got/d/a.txt").read_text() == "made\n"
    assert job("list").stdout.startswith(id)
    assert "no job here" in job("list", cwd=tmp_path / "got").stdout
    assert r"out\x1b[2J" in job("show", id, cwd="/").stdout
    assert job("replay", id, cwd="/").returncode == 0

    noisy = json.loads(job("run", "--json", "--", "od", "-N8", "/dev/urandom").stdout)
    differing = job("replay", noisy["job_id"])
    assert (differing.returncode, "line 1 of stdout" in differing.stdout) == (1, True)
    assert json.loads(job("gc", "--all", "--json").stdout)["records_dropped"] == 4
    assert job("show", id).returncode == job("run", "true", cwd="/").returncode == 2


def test_allow_grants_one_repository_what_it_needs(environ, workspace, tmp_path):
    (tmp_path / "user/fixture").write_text("data ")
    environ["DB"] = "url"
    script = ["job", "run", "sh", "-c", f"cat {tmp_path}/user/fixture; echo $DB"]

    def cli(*arguments):
        return run_cli(*arguments, environ=environ, cwd=workspace).stdout

    assert cli(*script) == "\n"
    assert "variables         DB" in cli("allow", "--env", "DB", "--read", "~/fixture")
    assert cli(*script) == "data url\n"
    (workspace / "inner").mkdir()
    inner = run_cli("allow", "inner", "--revoke", "--env", "DB", environ=environ, cwd=workspace)
    assert (inner.returncode, "still granted" in inner.stderr) == (1, True)
    cli("allow", "--revoke")
    assert cli(*script) == "\n"


def test_a_verified_tasks_jobs_replay_until_it_is_merged(environ, workspace):
    def cli(*arguments):
        return json.loads(run_cli(*arguments, "--json", environ=environ, cwd=workspace).stdout)

    make_repository(workspace, PROJECT)
    with AnthropicMock(lambda _: f"```\n{FIX}\n```") as api:
        environ |= hosted(environ, api)
        (task,) = cli("run")["tasks"]
    assert cli("job", "gc", "--all")["evidence_kept"] == len(task["job_ids"])
    red, green = task["job_ids"][:2]
    assert [cli("job", "show", id)["result"]["exit_code"] for id in (red, green)] == [1, 0]
    assert [cli("job", "replay", id)["matches"] for id in (red, green)] == [True, True]
    git(workspace, "merge", "--quiet", task["branch"])
    assert cli("job", "gc", "--all")["evidence_kept"] == 0
