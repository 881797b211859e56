import shlex
from dataclasses import replace

import pytest

from ferrum.api.runner.v1 import runner_pb2 as pb
from ferrum.client import CallContext, Ferrum, InvalidArgumentError, PermissionDeniedError, connect
from ferrum.client.context import OPERATOR, USE
from ferrum.services.runner.policy import Policy
from ferrum.services.runner.policy_file import load_policy
from tests.services.runner.support import set_policy
from tests.support import write_files

DENYING = Policy(denied_commands=("curl", "git push", "rm -*r*"))


@pytest.mark.parametrize(
    "command",
    [
        "curl x",
        "/usr/bin/curl",
        "git -C . push origin",
        "rm -fr x",
        "env A=1 timeout 5 curl",
        "sh -c 'true;curl x'",
        "bash -lc 'cd a && A=1 git push'",
        "sh -c 'echo $(curl x)'",
        "sh -c 'true\ncurl x'",
        "sh -c 'if curl x; then :; fi'",
        "env sh -c \"sh -c 'true | curl'\"",
        "sh -c 'curl x; echo \"'",
    ],
)
def test_a_denied_command_is_found_where_it_plainly_stands(command):
    assert DENYING.denial(shlex.split(command)).rule.startswith("denied_commands: ")


@pytest.mark.parametrize(
    "command",
    ["git status", "grep curl .", "rm -f x", "curling", "sh -c 'echo \"a; curl\"'", "sh ''"],
)
def test_a_command_that_only_mentions_one_runs(command):
    assert DENYING.denial(shlex.split(command)) is None


def test_an_allowed_command_must_begin_as_its_rule_does():
    policy = Policy(
        allowed_commands=("npm test", "python* -m pytest"), denied_commands=("npm * -u",)
    )
    verdicts = {
        "npm test -- a": None,
        "python3.12 -m pytest": None,
        "npm": "allowed_commands",
        "npm exec test": "allowed_commands",
        "./npm test": "allowed_commands",
        "npm test -u": "denied_commands: npm * -u",
    }
    denials = {command: policy.denial(command.split()) for command in verdicts}
    assert {command: denial and denial.rule for command, denial in denials.items()} == verdicts


async def test_a_denial_names_its_rule_and_is_recorded(ferrum, home, workspace):
    set_policy(home, 'denied_commands = ["touch"]\nallowed_commands = ["touch"]')
    job = await ferrum.runner.run_command(argv=["touch", "a"], apply_changes=True)
    record = (await ferrum.runner.get_record(job_id=job.job_id)).record
    tests = await ferrum.coding.run_tests(command=["make"])
    assert (job.status, job.rule) == (pb.JOB_STATUS_DENIED, "denied_commands: touch")
    assert (record.result, record.request.argv) == (job, ["touch", "a"])
    assert not (workspace / "a").exists()
    assert "the policy doesn't allow `make`" in tests.message


SAVED = """# Café
variables = ["A"]
max_memory = "1.5 GB"

[repository."{0}/inner"]
network = false

[repository."{0}"]
network = true
variables = "B"
max_processes = 7
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_repositorys_table_adds_to_the_top_however_the_file_is_saved(
    home, workspace, environ, encoding
):
    set_policy(home, SAVED.format(workspace).replace("\n", "\r\n").encode(encoding))
    here, inner, beside = (
        load_policy(home / "policy.toml", folder)
        for folder in (workspace / "a", workspace / "inner", workspace.with_name("workspace2"))
    )
    assert (here.network, inner.network, beside.network) == (True, False, False)
    assert (here.variables, beside.variables) == (("A", "B"), ("A",))
    assert (inner.limits.processes, inner.limits.memory) == (7, 1_500_000_000)
    assert CallContext.local([], environ | {"B": "b", "C": "c"}).variables == {"B": "b"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("network = yes", "line 1"),
        ('network = "true"', "true or false"),
        ("deny_commands = []", "did you mean denied_commands"),
        ('denied_commands = ["a \'"]', "No closing quotation"),
        ('allowed_commands = [" "]', "can't be empty"),
        ('max_memory = "lots"', "512 MiB"),
        ("max_seconds = 0", "above 0"),
        ("max_memory = 512", "in bytes"),
        ('max_output = "1 GiB"', "at most"),
        ('readable = ["src"]', "absolute path"),
        ('variables = ["A=secret"]', "'A=…' must be a variable's name alone"),
        ('[repository."/elsewhere"]\nnetwork = 1', "true or false"),
        ("[repository]\nnetwork = true", "go under"),
        ("a = " + "[" * 5000, "is wrong"),
    ],
    ids=lambda text: text[:30],
)
async def test_no_job_runs_under_a_wrong_policy(dispatcher, context, home, text, words):
    set_policy(home, text)
    with pytest.raises(InvalidArgumentError, match=words):
        await Ferrum(dispatcher, context).runner.run_command(argv=["true"])


async def test_a_job_gets_only_the_variables_of_its_own_repository(
    environ, home, workspace, tmp_path
):
    (other := tmp_path / "other").mkdir()
    set_policy(home, f'[repository."{workspace}"]\nvariables = ["DB_*"]')
    async with connect([workspace, other], environ | {"DB_URL": "hunter2", "KEY": "k"}) as ferrum:
        jobs = [
            await ferrum.runner.run_command(
                argv=["sh", "-c", "echo ${#DB_URL}$KEY"], workspace=name
            )
            for name in ("workspace", "other")
        ]
        record = await ferrum.runner.get_record(job_id=jobs[0].job_id)
    assert [job.stdout for job in jobs] == ["7\n", "0\n"]
    assert (record.record.toolchain["variables"], "hunter2" in str(record)) == ("DB_URL", False)


async def test_a_grant_follows_the_users_link_and_not_a_jobs(dispatcher, context, home, tmp_path):
    runner, shared = Ferrum(dispatcher, context).runner, tmp_path / "shared"
    write_files(tmp_path, {"real/data": "seen", "shared/x": ""})
    (tmp_path / "link").symlink_to("real")
    set_policy(home, f'writable = ["{shared}"]\nreadable = ["{tmp_path}/link", "{shared}/later"]')
    script = f"cat {tmp_path}/link/data; ln -s {tmp_path}/user {shared}/later; exit 1"
    job = await runner.run_command(argv=["sh", "-c", script])
    assert (job.stdout, f"{shared}/later is missing" in job.message) == ("seen", True)
    with pytest.raises(InvalidArgumentError, match="which jobs can change"):
        await runner.run_command(argv=["true"])


async def test_a_granted_toolchain_is_at_its_place_under_home_and_on_path(
    dispatcher, context, home, tmp_path
):
    write_files(
        tmp_path, {"user/.tool/bin/tool": "#!/bin/sh\ncat ~/.tool/data", "user/.tool/data": "ok"}
    )
    (tmp_path / "user/.tool/bin/tool").chmod(0o755)
    set_policy(home, f'readable = ["{tmp_path}/user/.tool", "{tmp_path}/user/.tool/bin"]')
    path = f"{tmp_path}/user/.tool/bin:{context.environment['PATH']}"
    caller = replace(context, environment={**context.environment, "PATH": path})
    assert (await Ferrum(dispatcher, caller).runner.run_command(argv=["tool"])).stdout == "ok"


async def test_a_request_cant_weaken_its_isolation(ferrum):
    for name in ("unconfined", "landlock"):
        with pytest.raises(InvalidArgumentError, match="only the user"):
            await ferrum.runner.run_command(argv=["true"], isolation=name)


@pytest.fixture
def person(dispatcher, context):
    return Ferrum(dispatcher, replace(context, scopes=frozenset({USE, OPERATOR}))).runner


async def test_only_a_person_allows_and_the_file_keeps_its_text(ferrum, person, home, tmp_path):
    set_policy(home, before := "# mine\nmax_seconds = 60  # short\n")
    allowance = pb.Allowance(network=True, variables=["A", "B"], readable=[str(tmp_path / "user")])
    with pytest.raises(PermissionDeniedError, match="operator"):
        await ferrum.runner.allow(allowance=allowance)
    for _ in range(2):
        await person.allow(allowance=allowance)
    assert (await ferrum.runner.get_policy()).allowed == allowance
    await person.allow(allowance=pb.Allowance(network=True, variables=["A"]), revoke=True)
    left = (await ferrum.runner.get_policy()).allowed
    assert left == pb.Allowance(variables=["B"], readable=allowance.readable)
    await person.allow(revoke=True)
    assert (home / "policy.toml").read_text().rstrip() == before.rstrip()


async def test_what_cant_be_allowed_changes_nothing(person, home, workspace):
    set_policy(home, "")
    for allowance, words in [
        ({"readable": [str(home)]}, "own data"),
        ({"writable": ["/"]}, "whole file system"),
        ({"writable": [str(workspace)]}, "apply_changes"),
        ({"network": True, "readable": ["/no/such"]}, "doesn't exist"),
        ({"variables": ["A=b"]}, "name alone"),
    ]:
        with pytest.raises(InvalidArgumentError, match=words):
            await person.allow(allowance=pb.Allowance(**allowance))
    assert (home / "policy.toml").read_text() == ""


async def test_no_tool_or_job_reaches_the_policy_even_under_a_root(dispatcher, context, home):
    set_policy(home, text := f'writable = ["{home}", "{home.parent}"]')
    ferrum = Ferrum(dispatcher, replace(context, roots=(home.parent,)))
    with pytest.raises(PermissionDeniedError):
        await ferrum.coding.write_file(path="data/policy.toml", content="network = true")
    argv = ["sh", "-c", f"mkdir -p data; echo > data/policy.toml; echo > {home}/policy.toml"]
    await ferrum.runner.run_command(argv=argv, apply_changes=True)
    await Ferrum(dispatcher, context).runner.run_command(argv=argv)
    assert (home / "policy.toml").read_text() == text
