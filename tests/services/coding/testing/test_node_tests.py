from dataclasses import replace

import pytest

from tests.support import require_program
from tests.toolchains import NODE_TEST, install, package_json, path_with

SUITE = """
describe('sums', () => {
  test('of (two)', () => {});
  test('twice', () => {});
  test('twice', () => { throw new Error('2 is not 3') });
  test.skip('later', () => {});
});
test('alone', () => {});
"""
OUTCOMES = {
    "t/a.test.js::sums::of (two)": "passed",
    "t/a.test.js::sums::twice": "passed",
    "t/a.test.js::sums::twice #2": "failed",
    "t/a.test.js::sums::later": "skipped",
    "t/a.test.js::alone": "passed",
    "t/broken.test.js": "error",
}
# Each sets an option that could keep Ferrum's reporter out.
SCRIPTS = {
    "node": "NODE_OPTIONS=--no-warnings node --test --test-reporter dot",
    "jest": "NODE_OPTIONS=--no-warnings jest --watchAll --coverage -i",
    "vitest": "vitest --globals --coverage --reporter dot",
}


@pytest.fixture(autouse=True)
def _node():
    require_program("node")


def outcomes(answer):
    return {id: result["outcome"] for id, result in answer["by_id"].items()}


@pytest.mark.long
@pytest.mark.parametrize("tool", SCRIPTS)
async def test_each_runner_gives_the_same_ids_and_takes_them(run_tests, context, workspace, tool):
    context = replace(context, environment={"PATH": path_with("node")})
    if tool != "node":
        install(tool, workspace)
    files = {
        "package.json": package_json(SCRIPTS[tool]),
        "t/a.test.js": NODE_TEST + SUITE if tool == "node" else SUITE,
        "t/broken.test.js": "require('./absent');",
    }
    ids = ["t/a.test.js::sums::of (two)", "t/a.test.js::absent"]

    whole = await run_tests(files, context, all_results=True)
    some = await run_tests(None, context, paths=ids, all_results=True)

    assert (whole["framework"], outcomes(whole)) == (tool, OUTCOMES), whole
    failure = whole["by_id"]["t/a.test.js::sums::twice #2"]
    assert failure["message"].endswith("2 is not 3")
    assert "t/a.test.js:" in failure["detail"]
    assert str(workspace) not in failure["detail"]
    assert "Cannot find module './absent'" in whole["by_id"]["t/broken.test.js"]["message"]
    assert outcomes(some) == dict(zip(ids, ["passed", "error"], strict=True)), some


async def test_with_no_script_nodes_runner_is_found(run_tests, context):
    context = replace(context, sandbox="landlock")
    files = {"t/a.test.js": NODE_TEST + SUITE, "test/helper.js": ""}

    whole = await run_tests(files, context)
    one = await run_tests(None, context, paths=["t/a.test.js::alone"])

    assert (whole["status"], whole["passed"], whole["failed"]) == ("failed", 3, 1)
    assert (one["status"], one["passed"]) == ("passed", 1)


@pytest.mark.parametrize(
    "source",
    [
        "",
        "process.exit(0)",
        NODE_TEST
        + "test('a', () => {}); test('b', (t, done) => { setTimeout(process.exit, 200) })",
    ],
    ids=["empty", "exit-on-import", "exit-midway"],
)
async def test_a_file_whose_tests_dont_all_run_is_no_pass(run_tests, source):
    answer = await run_tests({"a.test.js": source})

    assert (answer["status"], list(answer["by_id"])) == ("failed", ["a.test.js"])


async def test_a_program_that_a_test_starts_may_exit(run_tests):
    test = "test('a', () => { require('node:child_process').execSync('node cli.js') })"

    answer = await run_tests({"a.test.js": NODE_TEST + test, "cli.js": "process.exit(0)"})

    assert answer["status"] == "passed"


@pytest.mark.long
async def test_a_script_may_call_another_through_pnpm(run_tests):
    scripts = {"test": "pnpm run unit a.test.js", "unit": "pnpm node --test"}
    files = {"package.json": package_json(scripts=scripts), "a.test.js": NODE_TEST + SUITE}

    assert (await run_tests(files))["passed"] == 3


@pytest.mark.parametrize(
    ("script", "remedy"), [("true", "test_command and test_report"), ("jest-x", "setup_command")]
)
async def test_a_script_that_runs_no_known_runner_says_what_to_set(run_tests, script, remedy):
    answer = await run_tests({"package.json": package_json(script)})

    assert answer["status"] == "error"
    assert remedy in answer["message"]
