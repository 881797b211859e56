import shutil
from dataclasses import replace

import pytest

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.client import Ferrum, NotFoundError, PreconditionError
from ferrum.services.runner.masking import masked
from ferrum.services.runner.outcomes import outcomes_of
from tests.services.runner.support import contents, make_venv, on_each_tree, set_policy
from tests.support import make_repository, write_files


@on_each_tree
async def test_a_replay_has_the_files_as_they_were_and_changes_nothing(sh, runner, workspace):
    make_repository(workspace, {"a": b"one\r\n", "gone": "", "sub/b": "two\n"})
    script = 'cat a "$1" > both; cat both; rm gone; pwd; git log --format=%s; exit 3'
    job = await sh(script, workspace / "sub/b", apply_changes=True)
    write_files(workspace, {"a": "edited"})
    shutil.rmtree(workspace / "sub")
    before = contents(workspace)

    replay = await runner.replay_job(job_id=job.job_id)

    assert (replay.matches, replay.differences, replay.notes) == (True, [], [])
    assert (await runner.get_job(job_id=replay.replay_id)).stdout == job.stdout
    assert job.stdout == f"one\r\ntwo\n{workspace}\nStart\n"
    assert contents(workspace) == before


RANDOM = "od -An -N8 -tx8 /dev/urandom"


@pytest.mark.parametrize("variant", ["bubblewrap"])
@pytest.mark.parametrize(
    ("script", "agreeing", "words"),
    [
        ("echo a > f; echo b", "exit changes output bytes", ""),
        ("python -c 'print(set(\"abcdefghij\"))'", "exit changes output bytes", ""),
        ("echo took 0.$(date +%N)s; mktemp", "exit changes output", ""),
        (f"mkdir __pycache__; {RANDOM} > __pycache__/x", "exit changes output bytes", ""),
        (f"echo same; {RANDOM} >&2", "exit changes", "line 1 of stderr was"),
        (f"{RANDOM} > f", "exit output", "f was changed in another way"),
        ("touch $(date +%N)", "exit output", "only the "),
        (f"seq 50000; {RANDOM}; seq 50000", "exit changes", "a part that was dropped"),
    ],
)
async def test_each_of_the_three_must_agree(sh, runner, script, agreeing, words):
    replay = await runner.replay_job(job_id=(await sh(script)).job_id)
    verdicts = {"exit": replay.exit_matches, "changes": replay.changes_match}
    verdicts |= {"output": replay.output_matches, "bytes": replay.byte_identical}
    assert " ".join(name for name, agrees in verdicts.items() if agrees) == agreeing
    assert replay.matches == (not words)
    assert words in "".join(replay.differences)


async def test_ignored_files_and_the_toolchain_are_todays_and_a_replay_says_so(ferrum, workspace):
    make_repository(workspace, {".gitignore": "build/\n.venv/\n", "build/code": "0"})
    packages = make_venv(workspace / ".venv")
    job = await ferrum.runner.run_command(argv=["sh", "-c", "exit $(cat build/code)"])
    assert (await ferrum.runner.replay_job(job_id=job.job_id)).matches
    write_files(workspace, {"build/code": "4"})
    (packages / "new-1.0.dist-info").mkdir()

    replay = await ferrum.runner.replay_job(job_id=job.job_id)

    assert (replay.matches, replay.differences) == (
        False,
        ["it was exit code 0, and is exit code 4"],
    )
    assert "taken as they are now: build" in replay.notes[0]
    assert replay.notes[1] == "changed since the job ran: python packages"


@pytest.mark.parametrize("ran_here", [False, True], ids=["a worker's", "an exercise's"])
async def test_the_folder_that_a_job_stands_for_is_lent_only_in_another_nodes_stead(
    ferrum, context, workspace, tmp_path, monkeypatch, ran_here
):
    write_files(workspace, {"web/node_modules/a": "lent", "node_modules/a": "another"})
    write_files(copy := tmp_path / "copy", {"web/index.js": ""})
    origin = None if ran_here else workspace
    there = replace(context, roots=(copy,), origin=origin, stands_for=workspace)
    job = await ferrum.using(there).runner.run_command(
        argv=["cat", "node_modules/a"], workspace="web"
    )
    shutil.rmtree(copy)
    monkeypatch.setattr("ferrum.services.runner.store.is_here", lambda *_: ran_here)

    assert job.stdout == ("" if ran_here else "lent")
    for caller in (context, replace(context, roots=(), scopes=frozenset({"use", "operator"}))):
        assert (await ferrum.using(caller).runner.replay_job(job_id=job.job_id)).matches


# Ferrum's plugins would double the time of each run.
PYTEST = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest"
TESTS = """import os, pathlib
def test_noisy(): assert os.urandom(8).hex() == "noise"
def test_flag(): assert pathlib.Path("flag").read_text() == "on"
"""


@pytest.mark.parametrize(
    "command",
    [[], pytest.param(["sh", "-c", f"{PYTEST} --junitxml=report.xml"], marks=pytest.mark.long)],
)
async def test_a_test_job_is_compared_test_by_test(ferrum, workspace, command):
    make_repository(workspace, {"test_a.py": TESTS, ".gitignore": "flag", "flag": "on"})
    run = await ferrum.coding.run_tests(command=command)
    same = await ferrum.runner.replay_job(job_id=run.job_id)
    write_files(workspace, {"flag": "off"})
    other = await ferrum.runner.replay_job(job_id=run.job_id)

    assert (run.passed, run.failed, same.matches, same.byte_identical) == (1, 1, True, False)
    assert (other.matches, other.exit_matches) == (False, True)
    assert "::test_flag: it was passed, and is fail" in other.differences[0]


def test_tests_of_one_name_that_swap_outcomes_differ():
    def outcomes(*cases):
        xml = "".join(f'<testcase name="works">{case}</testcase>' for case in cases)
        report = pb.Artifact(path="r.xml", content=f"<testsuite>{xml}</testsuite>".encode())
        return outcomes_of(pb.RunCommandResponse(artifacts=[report]))

    assert outcomes("", "<failure/>") != outcomes("<failure/>", "")


@pytest.mark.long
@pytest.mark.parametrize("variant", ["landlock"])  # whose paths differ from job to job
async def test_plain_pytest_output_matches(sh, runner, workspace):
    write_files(workspace, {"test_a.py": "def test_a(tmp_path): assert not str(tmp_path)"})
    unsorted = "grep -v 's \\(setup\\|call\\|teardown\\)'"
    job = await sh(f"{PYTEST} --tb=line --durations=0 -vv | {unsorted}")
    assert "1 failed" in job.stdout
    assert (await runner.replay_job(job_id=job.job_id)).differences == []


@pytest.mark.parametrize(
    ("one", "other", "alike"),
    [
        ("==== 1 passed in 9.99s ====", "=== 1 passed in 70.01s (0:01:10) ===", True),
        ("Ran 2 tests in 0.001s", "Ran 2 tests in 1.5s", True),
        ("ok pkg 1m2.5s, (12 ms)", "ok pkg 0.3s, (7 ms)", True),
        ("# duration_ms 41.5", "# duration_ms 8.25", True),
        ("'/tmp/tmpab/x' and /tmp/w/a.py", "'/tmp/tmpcd/x' and /tmp/w/a.py", True),
        ("/tmp/w/a.py", "/tmp/w/b.py", False),
        ("1 passed in 1s", "2 passed in 1s", False),
        ("3 skipped", "4 skipped", False),
        (
            "<C object at 0x7f64c49c4cd0> <Mock id='140600000001'>",
            "<C object at 0x7f11c49c4000> <Mock id='140611111111'>",
            True,
        ),
        ("/run/ferrum/home/.npm/1.log", "/run/ferrum/home/.npm/2.log", True),
        ("user 1.50", "user 2.50", False),
        ("/tmp/total=1", "/tmp/total=2", False),
        ("crash at 0x0000beef", "crash at 0x0000dead", False),
        ("0.25", "0.75", False),
        ("12:00:01", "12:00:02", False),
        ("src/tmp/a", "src/tmp/b", False),
    ],
)
def test_only_durations_and_temporary_paths_are_masked(one, other, alike):
    assert (masked(one, ["/tmp/w"]) == masked(other, ["/tmp/w"])) == alike


async def test_a_long_replay_is_followed_by_its_id(ferrum, context):
    job = await ferrum.runner.run_command(argv=["sleep", "0.3"])
    started = await ferrum.using(replace(context, patience=0)).runner.replay_job(job_id=job.job_id)
    ended = await ferrum.runner.replay_job(job_id=started.replay_id)
    assert (started.status, started.HasField("matches")) == (pb.JOB_STATUS_RUNNING, False)
    assert (ended.matches, ended.job_id, ended.replay_id) == (True, job.job_id, started.replay_id)


async def test_a_replay_is_under_todays_policy_and_for_the_jobs_owner(dispatcher, context, home):
    runner = Ferrum(dispatcher, context).runner
    job = await runner.run_command(argv=["true"])
    with pytest.raises(NotFoundError):
        await Ferrum(dispatcher, replace(context, roots=())).runner.replay_job(job_id=job.job_id)
    set_policy(home, 'denied_commands = ["true"]')
    replay = await runner.replay_job(job_id=job.job_id)
    assert (replay.status, replay.matches) == (pb.JOB_STATUS_DENIED, False)
    with pytest.raises(PreconditionError, match="didn't run to its end"):
        await runner.replay_job(job_id=(await runner.run_command(argv=["true"])).job_id)


@pytest.mark.parametrize("variant", ["bubblewrap"])
async def test_a_huge_file_is_seen_by_the_job_and_left_out_of_its_snapshot(sh, runner, workspace):
    with (workspace / "huge").open("wb") as file:
        file.truncate(5 * 10**9)
    job = await sh("stat -c %s huge")
    replay = await runner.replay_job(job_id=job.job_id)
    assert (job.stdout, replay.matches) == ("5000000000\n", False)
    assert replay.notes == ["not in the snapshot, and left out, being gone or too large: huge"]
