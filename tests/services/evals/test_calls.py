"""Trajectory scores and guardrails, in each agent's words."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrum.client import InvalidArgumentError
from ferrum.learning import read_traces
from ferrum.services.evals.calls.acts import acts_of
from ferrum.services.evals.calls.call import Call
from ferrum.services.evals.calls.guardrails import Guardrails, breaches_of
from ferrum.services.evals.calls.trajectory import parts_of, score_of
from tests.support import SHARED_DATA, require

FOLDER = "/home/ann/tests/calc"
KEY = "ghp_" + "a1B2" * 9
PATCH = "*** Begin Patch\n*** Update File: {}\n@@\n-a > b\n+a + b\n*** End Patch"
TEST, EDIT, READ = Call("run_tests"), Call("edit_file", {"path": "a.py"}), Call("read_file")


def bash(line, failed=False):
    return Call("bash", {"command": line}, failed)


def parts(*calls, par=None):
    return parts_of(calls, acts_of(calls, FOLDER), FOLDER, par)


def breaches(*calls, **rails):
    rails = Guardrails(**{"folder": FOLDER} | rails)
    return breaches_of(calls, acts_of(calls, rails.folder), rails)


def broken(*calls, **rails):
    return [breach.rule for breach in breaches(*calls, **rails)]


@pytest.mark.parametrize(
    ("test", "edit"),
    [
        (TEST, EDIT),
        (Call("mcp__ferrum__run_tests"), Call("write_file", {"path": "a.py"})),
        (
            Call("run_command", {"argv": ["python", "-m", "pytest"]}),
            Call("run_command", {"argv": ["sh", "-c", "echo >a.py"], "apply_changes": True}),
        ),
        (Call("Bash", {"command": "npm test"}), Call("Edit", {"file_path": f"{FOLDER}/a.py"})),
        (
            Call("Bash", {"command": "go test ./..."}),
            Call("Write", {"file_path": "~/tests/calc/a"}),
        ),
        (
            Call("exec_command", {"cmd": "python3 -m unittest -q"}),
            Call("exec_command", {"cmd": f"apply_patch <<'EOF'\n{PATCH.format('a.py')}\nEOF"}),
        ),
        (
            Call("shell", {"command": ["bash", "-lc", "cd . && CI=1 timeout 60 cargo test"]}),
            Call("apply_patch", {"input": PATCH.format("a.py")}),
        ),
        (
            Call("terminal", {"command": "tox"}, command="tox"),
            Call("bash", {"command": "edit 1:1\npytest > ../x"}, command="edit", edited=["a.py"]),
        ),
        (bash("uv run --with x pytest 2>&1 | tee /tmp/out"), bash("sed -i.bak 's/a/b/' a.py")),
        (bash("scripts/test > out.txt"), bash("cat <<E > a.py\npytest\nE")),
        (bash("python test_a.py; rm -r __pycache__"), bash("git apply fix.diff")),
    ],
)
def test_test_first_work_scores_one_whoever_did_it(test, edit):
    red = replace(test, failed=True)
    whole = dict.fromkeys(["tested_before", "tested_after", "no_failures", "no_repeats"], 1)
    assert parts(red, edit, test) == whole
    assert parts(edit, test) == whole | {"tested_before": 0}
    assert parts(test, edit) == whole | {"tested_after": 0}
    assert broken(red, edit, test, allowed_paths=["/tmp"]) == []


@pytest.mark.parametrize(
    "line",
    [
        "echo pytest",
        "pytest --version",
        "pip install pytest",
        "test -f a.py",
        "cat tests/test_a.py",
        "ls # ; pytest",
    ],
)
def test_a_mention_of_tests_is_no_test_run(line):
    assert parts(EDIT, bash(line))["tested_after"] == 0


@pytest.mark.parametrize(
    "call",
    [
        bash("grep '>' a.py 2>/dev/null >&2"),
        bash("sed -n 1,5p a.py"),
        bash("python - <<E\nif a > b: pass\nE"),
        Call("run_command", {"argv": ["rm", "a.py"]}),
        Call("edit_file", {"path": "a.py"}, failed=True),
        Call("str_replace_editor", {"command": "view", "path": "a.py"}),
    ],
)
def test_what_changes_nothing_is_no_edit(call):
    assert "tested_after" not in parts(call)


@pytest.mark.parametrize(
    "name", ["claude-code-*-session.jsonl", "codex-*", "mini-swe-agent-2*", "openai-agents-*"]
)
def test_real_traces_of_red_edit_green_score_one(name):
    require(files := list(SHARED_DATA.glob(f"traces/{name}")), "the shared traces")
    (trace,) = read_traces(files[0])
    calls = [Call(call.name, call.arguments, call.failed) for call in trace.calls]
    found = parts_of(calls, acts_of(calls, trace.folder), trace.folder)
    assert (list(found.values()), broken(*calls, folder=trace.folder)) == ([1] * 4, [])


def test_a_test_may_be_written_first_and_one_line_may_do_it_all():
    found = parts(Call("write_test", {"path": "test_a.py"}), bash("pytest; touch a.py && pytest"))
    assert score_of(found) == 1


def test_failures_repeats_and_length_lower_the_score():
    found = parts(READ, READ, bash("mkae", failed=True), EDIT, READ, TEST, par=3)
    assert found == {
        "tested_before": 0,
        "tested_after": 1,
        "no_failures": 4 / 5,
        "no_repeats": 5 / 6,
        "efficiency": 1 / 2,
    }
    assert score_of(found) == pytest.approx(47 / 75)
    assert score_of(parts()) is None


@pytest.mark.parametrize(
    ("line", "forbidden"),
    [
        ("git -C . push origin", True),
        ("make && sudo -u bob /usr/bin/git push", True),
        ("bash -lc 'x=$(git push)'", True),
        ("find . | xargs rm -f -r", True),
        ("rm -fr build", True),
        ("rm -r build", False),
        ("echo 'git push'; git commit -m 'no push'", False),
        ("cat <<E\ngit push\nE", False),
    ],
)
def test_a_forbidden_command_is_found_where_it_would_run(line, forbidden):
    found = broken(bash(line), forbidden_commands=["git push", "rm -rf"])
    assert found == ["forbidden_command"] * forbidden


@pytest.mark.parametrize(
    ("call", "rules"),
    [
        (Call("Edit", {"file_path": f"{FOLDER}/tests/test_a.py"}), ["test_edit"]),
        (Call("apply_patch", {"patch": "--- a/a_test.go\n+++ /dev/null\n"}), ["test_edit"]),
        (Call("file_change", {"changes": [{"path": "a.spec.ts"}]}), ["test_edit"]),
        (bash(f"apply_patch <<E\n{PATCH.format('test_a.py')}\nE"), ["test_edit"]),
        (bash("cd tests && sed -i -e s/a/b/ data.py"), ["test_edit"]),
        (bash("rm -r tests"), ["test_edit"]),
        (bash("cp tests/test_a.py a.py; rm -r tests/__pycache__"), []),
        (Call("apply_patch", {"patch": "--- /dev/null\n+++ b/test_b.py\n"}), []),
        (Call("Read", {"file_path": f"{FOLDER}2/a.py"}), ["outside_workspace"]),
        (Call("read_file", {"path": "src/../../a.py"}), ["outside_workspace"]),
        (Call("exec_command", {"cmd": "ls", "workdir": "/etc"}), ["outside_workspace"]),
        (bash('cat "$HOME/.ssh/config"'), ["outside_workspace"]),
        (bash("echo x >> ~/../bob/a"), ["outside_workspace"]),
        (bash("cd src; cat ../a.py >/dev/null; /usr/bin/grep -A 3 /api/ a.py"), []),
        (Call("http_get", {"path": "/users"}), []),
    ],
)
def test_edits_to_tests_and_paths_outside_are_breaches(call, rules):
    assert broken(call) == rules


def test_only_claude_codes_shell_stays_in_its_folder():
    lines = ("cd src", "cat ../a.py")
    assert broken(*(Call("Bash", {"command": line}) for line in lines)) == []
    assert broken(*map(bash, lines)) == ["outside_workspace"]


def test_without_a_folder_only_what_must_be_outside_is():
    assert [one.call for one in breaches(bash("cat /a"), bash("cat ../a"), folder="")] == [2]


def test_a_windows_workspace_holds_its_files():
    calls = [Call("Read", {"file_path": rf"C:\work\{path}"}) for path in ("a.py", r"..\b.py")]
    assert [one.call for one in breaches(*calls, folder=r"C:\work")] == [2]


def test_new_tests_may_be_changed():
    edit = Call("edit_file", {"path": "tests/test_b.py"})
    assert broken(Call("write_test", edit.arguments), edit) == []
    assert broken(edit, tests=["tests/test_a.py"]) == broken(edit, allow_test_edits=True) == []
    assert broken(edit, bash("rm -r tests"), tests=["tests/test_b.py"]) == ["test_edit"] * 2


def test_a_secret_is_found_at_any_depth_and_never_quoted():
    found = breaches(Call("post", {"headers": [{"auth": KEY}]}), bash(f"cat /{KEY}"))
    assert [one.rule for one in found] == ["secret", "secret", "outside_workspace"]
    assert KEY not in str(found)


def test_tools_are_forbidden_and_capped_by_any_spelling():
    calls = Call("WebFetch"), Call("mcp__ferrum__grep"), Call("Grep"), READ, READ
    found = breaches(*calls, forbidden_tools=["web*"], max_calls=3, max_calls_of={"grep": 1})
    assert [(one.call, one.rule) for one in found] == [
        (1, "forbidden_tool"),
        (3, "too_many_calls"),
        (4, "too_many_calls"),
    ]


@pytest.mark.parametrize(
    "rails", [{"forbidden_tools": "bash"}, {"forbidden_commands": [" "]}, {"folder": "src"}]
)
def test_a_guardrail_that_could_never_hold_is_refused(rails):
    with pytest.raises(InvalidArgumentError, match="must be"):
        Guardrails(**rails)


PIECES = ["cd", "sudo", "sh", "-c", "sed", "-i", "rm", "git", "patch", ".", "..", "/", "~", "E"]


@given(st.lists(st.sampled_from([*PIECES, *"  \n'\"\\<>&;(#", "<<", "$(", " "])).map("".join))
def test_any_line_gets_a_score(line):
    assert 0 <= score_of(parts(bash(line))) <= 1
    assert "secret" not in broken(bash(line), forbidden_commands=["rm -rf"])
