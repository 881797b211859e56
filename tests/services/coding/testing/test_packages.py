from dataclasses import replace

import pytest

from ferrum.api.coding.v1 import testing_pb2 as pb
from ferrum.client import InvalidArgumentError
from ferrum.services.coding.testing.detection import detect_tests
from ferrum.services.coding.testing.packages import parts_of
from tests.support import require_program, write_files
from tests.toolchains import NODE_TEST, package_json

TESTED = package_json("node --test")
MEMBERS = {"packages/a/package.json": TESTED, "packages/b/package.json": TESTED}
APART = {"web/package.json": TESTED, "web/a.test.js": "", "tool/go.mod": "", "tool/a_test.go": ""}
GLOB = {"workspaces": ["packages/*"]}
XML = '<testsuite><testcase classname="Shop" name="sells"/></testsuite>'


def top(test=None, **fields):
    return {"package.json": package_json(test, **(GLOB | fields))} | MEMBERS


@pytest.mark.parametrize(
    ("files", "paths", "expected"),
    [
        (top(), [], "packages/a packages/b"),
        (top(), ["packages/b"], "packages/b"),
        (top("npm test --workspaces --if-present"), [], "packages/a packages/b"),
        (top("npm run build && npm test -ws"), [], ". packages/a packages/b"),
        (top(workspaces={"packages": ["./packages/*", "!packages/a"]}), [], "packages/b"),
        (MEMBERS | {"pnpm-workspace.yaml": "packages:\r\n  - 'packages/b'\r\n"}, [], "packages/b"),
        (MEMBERS | {"examples/c/package.json": TESTED}, [], "packages/a packages/b"),
        ({"package.json": "\ufeff" + TESTED, "test_a.py": "", "go.mod": ""}, [], ". . ."),
        ({"package.json": TESTED, "test_a.py": "", "go.mod": ""}, ["test_a.py"], "."),
        ({"go.mod": "", "tool/go.mod": "", "testdata/go.mod": ""}, [], ". tool"),
        ({"go.mod": "", "tool/go.mod": "", "tool/a_test.go": ""}, ["tool/a_test.go::T"], "tool"),
        (MEMBERS | {"ferrum.toml": '[packages."packages/a/"]'}, [], "packages/a"),
        (APART, [], "tool web"),
        (APART, ["web/a.test.js::a"], "web"),
        (APART, ["web/a.test.js::a", "tool/a_test.go::T"], "web tool"),
        (APART | {"test_a.py": ""}, ["test_a.py", "web", "tool"], ". web tool"),
        (APART | {"web/test_a.py": ""}, ["web"], "."),
        ({"test/package.json": TESTED, "test/a.js": ""}, ["test/a.js"], "."),
    ],
)
def test_which_folders_are_run(workspace, files, paths, expected):
    write_files(workspace, files)

    tests = detect_tests(pb.RunTestsRequest(paths=paths), workspace)

    assert " ".join(package.folder for package in parts_of(tests)) == expected


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ('[packages.".."]', "is no folder"),
        ("[packages.absent]", "is no folder"),
        ('packages = ["a"]', "must be tables"),
        ('[packages."."]\nnetwork = true', "can't set 'network'"),
        ('setup_inputs = "a"', "must be a list"),
    ],
)
def test_wrong_settings_are_named(workspace, settings, fault):
    write_files(workspace, {"ferrum.toml": settings})

    with pytest.raises(InvalidArgumentError, match=fault):
        detect_tests(pb.RunTestsRequest(), workspace)


async def test_each_package_has_its_command_and_a_broken_one_hides_no_other(run_tests):
    require_program("node")
    settings = """
        [packages.api]
        [packages.web]
        test_command = "node --test"
        [packages.shop]
        test_command = "mkdir out && cp given out/junit.xml"
        [packages.lost]
        test_command = "absent"
    """
    files = {
        "ferrum.toml": settings,
        "api/test_a.py": "def test_a(): pass",
        "web/a.test.js": NODE_TEST + "test('a', () => {})",
        "shop/given": XML,
        "lost/README": "",
    }

    whole = await run_tests(files, all_results=True)
    one = await run_tests(paths=["api/test_a.py::test_a"])

    assert {id: result["outcome"] for id, result in whole["by_id"].items()} == {
        "api/test_a.py::test_a": "passed",
        "web/a.test.js::a": "passed",
        "shop::Shop::sells": "passed",
        "lost": "error",
    }
    assert "absent can't be started" in whole["by_id"]["lost"]["message"]
    assert (one["status"], one["passed"]) == ("passed", 1)


@pytest.mark.long
async def test_a_workspace_runs_once_and_finds_its_siblings(run_tests, context, sandbox):
    require_program("npm")
    files = {
        "package.json": package_json("node --test packages/a/a.test.js", **GLOB),
        "packages/a/package.json": package_json("exit 1", name="@shop/a"),
        "packages/a/index.js": "",
        "packages/a/a.test.js": NODE_TEST + "test('a', () => {})",
        "packages/b/package.json": TESTED,
        "packages/b/b.test.js": NODE_TEST + "test('b', () => { require('@shop/a') })",
    }

    answer = await run_tests(files, replace(context, sandbox=sandbox), all_results=True)

    assert answer["status"] == "passed", answer
    assert list(answer["by_id"]) == ["packages/a/a.test.js::a", "packages/b/b.test.js::b"]


async def test_an_id_in_a_workspace_isnt_missed_by_the_script_at_the_top(run_tests):
    require_program("npm")
    files = top("node --test top.test.js") | {
        "top.test.js": NODE_TEST + "test('top', () => {})",
        "packages/b/b.test.js": NODE_TEST + "test('b', () => {})",
    }
    found, absent = "packages/b/b.test.js::b", "packages/b/b.test.js::absent"

    answer = await run_tests(files, paths=[found, absent], all_results=True)

    outcomes = [(result["id"], result["outcome"]) for result in answer["results"]]
    assert outcomes == [(found, "passed"), (absent, "error")]
