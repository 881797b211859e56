import json
import re
from functools import partial


def test_a_job_is_run_listed_shown_replayed_and_collected(cli, workspace, tmp_path):
    job = partial(cli, "job")
    script = r"printf 'out\033[2J'; echo err >&2; mkdir d; echo made > d/a.txt; exit 3"
    ran = job(
        "run",
        "--artifact",
        "**/*.txt",
        "--artifacts-to",
        tmp_path / "got",
        "sh",
        "-c",
        script,
        code=1,
    )
    id = re.search(r"job-\w+", ran.stderr)[0]
    assert ran.stdout == "out\x1b[2J"
    assert ran.stderr.startswith(f"err\n{id}: exit 3")
    assert ("give --apply" in ran.stderr, (workspace / "d").exists()) == (True, False)
    assert (tmp_path / "got/d/a.txt").read_text() == "made\n"
    assert job("list").stdout.splitlines()[1].startswith(id)
    assert "no job here" in job("list", cwd=tmp_path / "got").stdout
    assert r"out\x1b[2J" in job("show", id, cwd="/").stdout
    job("replay", id, cwd="/")

    noisy = json.loads(job("run", "--json", "--", "od", "-N8", "/dev/urandom").stdout)
    assert "line 1 of stdout" in job("replay", noisy["job_id"], code=1).stdout
    more = job("list", "--limit", 3).stderr.removeprefix("For more, add ").split()
    assert [line.split()[0] for line in job("list", *more).stdout.splitlines()] == ["ID", id]
    assert json.loads(job("gc", "--all", "--json").stdout)["records_dropped"] == 4
    job("show", id, code=2)
    job("run", "true", cwd="/", code=2)


def test_allow_grants_one_repository_what_it_needs(cli, environ, workspace, tmp_path):
    (tmp_path / "user/fixture").write_text("data ")
    environ["DB"] = "url"
    script = ["job", "run", "sh", "-c", f"cat {tmp_path}/user/fixture; echo $DB"]

    assert cli(*script).stdout == "\n"
    assert "variables         DB" in cli("allow", "--env", "DB", "--read", "~/fixture").stdout
    assert cli(*script).stdout == "data url\n"
    (workspace / "inner").mkdir()
    assert "still granted" in cli("allow", "inner", "--revoke", "--env", "DB", code=1).stderr
    cli("allow", "--revoke")
    assert cli(*script).stdout == "\n"
