"""Verifications of projects that are less tidy than one bug and its test."""

from dataclasses import replace

import pytest

from ferrum.client import Ferrum, InvalidArgumentError, PreconditionError, to_json
from ferrum.engines.origin import Origin
from ferrum.services.agent.verify.trees import Trees
from tests.services.agent.verify.cases import FIXED, GREEN, PROJECT, RED, SOURCE, TESTS, edited
from tests.support import git, make_repository, write_files

GOOD = PROJECT | FIXED


@pytest.fixture
def agent(ferrum):
    return ferrum.agent


@pytest.fixture
def verify(agent, workspace):
    async def verify(before, changes, **request):
        make_repository(workspace, before)
        write_files(workspace, changes)
        result = to_json(await agent.verify_change(**request))
        return result["verdict"], {(one["kind"], one["test"]) for one in result["findings"]}

    return verify


async def test_commits_and_loose_files_are_one_change_and_stay_as_they_are(agent, workspace, home):
    make_repository(workspace, PROJECT | {"notes.txt": "a", "gone.txt": "b"})
    git(workspace, "branch", "start")
    write_files(workspace, {"shop.py": "from sums import *\r\n"})
    git(workspace, "commit", "-am", "Move the sums")
    write_files(workspace, {"sums.py": "\ufeff" + FIXED["shop.py"], "notes.txt": "b", "né w": ""})
    git(workspace, "add", "notes.txt")
    (workspace / "gone.txt").unlink()

    def everything():
        return {path: path.read_bytes() for path in workspace.rglob("*") if path.is_file()}

    before = everything()
    first, second = [await agent.verify_change(base="start") for _ in range(2)]

    assert to_json(first)["verdict"] == "verified"
    assert first.red_to_green == ["tests/test_shop.py::test_discount"]
    assert first.base_commit == git(workspace, "rev-parse", "start")
    assert (first.job_ids[0], len(second.job_ids)) == (second.job_ids[0], 2), (
        "the baseline is cached"
    )
    assert (everything(), list((home / "verifying").iterdir())) == (before, [])


async def test_an_old_failure_that_has_nothing_to_do_with_it_blocks_nothing(verify):
    old = {"tests/test_shop.py": f"{TESTS}\ndef test_old():\n    assert label(None)\n"}

    found = await verify(PROJECT | old, FIXED)

    assert found == ("verified", {("failed_before", "tests/test_shop.py::test_old")})


@pytest.mark.long
@pytest.mark.parametrize(
    ("named", "verdict", "kind"),
    [
        ([], "suspect", "related_failure"),
        (["tests/test_shop.py::test_discount"], "verified", "failed_before"),
        (["./tests/"], "refused", "still_failing"),
    ],
)
async def test_the_tasks_tests_decide_whether_half_a_fix_is_enough(verify, named, verdict, kind):
    more = {"tests/test_shop.py": f"{TESTS}\ndef test_cap():\n    assert discounted(1, 200) == 0\n"}

    found = await verify(PROJECT | more, FIXED, tests=named)

    assert found == (verdict, {(kind, "tests/test_shop.py::test_cap")})


@pytest.mark.long
async def test_a_file_that_never_loaded_for_its_own_reasons_blocks_nothing(verify):
    old = {"tests/test_old.py": "from shop import label\nraise RuntimeError('retired')\n"}
    tidied = {"shop.py": GOOD["shop.py"].replace("name.strip()", "str.strip(name)")}

    assert await verify(GOOD | old, tidied) == (
        "verified",
        {("failed_before", "tests/test_old.py")},
    )


@pytest.mark.long
async def test_a_failing_test_that_only_reaches_the_change_is_a_doubt(verify):
    before = SOURCE.replace("price * percent", "part(price, percent)") + "part = lambda a, b: a * b"

    found = await verify(
        PROJECT | {"shop.py": before}, {"shop.py": before.replace("a * b", "b * a")}
    )

    assert found == ("suspect", {("related_failure", "tests/test_shop.py::test_discount")})


@pytest.mark.long
async def test_a_new_test_that_the_base_passes_too_is_no_evidence(verify):
    change = {"shop.py": GOOD["shop.py"].replace("name.strip()", "name.strip(' ')")}
    change |= edited(GREEN, f'{GREEN}\ndef test_new():\n    assert label("a") == "A"\n')

    assert await verify(GOOD, change) == (
        "suspect",
        {("no_evidence", "tests/test_shop.py::test_new")},
    )


@pytest.mark.long
@pytest.mark.parametrize(
    "lacking",
    [
        "    raise ConnectionRefusedError('the database')\n",
        "    import pytest\n    pytest.skip('needs a database')\n",
    ],
)
async def test_changed_code_whose_tests_cant_run_is_suspect(verify, lacking):
    stored = f"{TESTS}\ndef test_stored():\n{lacking}    assert discounted(1, 0) == 1\n"

    found = await verify(PROJECT | {"tests/test_shop.py": stored}, FIXED)

    assert found == ("suspect", {("could_not_run", "tests/test_shop.py::test_stored")})


@pytest.mark.long
async def test_a_flaky_test_is_run_again_and_named(verify, home, tmp_path, monkeypatch):
    monkeypatch.undo()  # it takes more than one rerun
    counter = tmp_path.resolve() / "runs"
    counter.mkdir()
    write_files(home, {"policy.toml": f'writable = ["{counter}"]\n'})
    flaky = f"""import os
def test_flaky():
    runs = len(os.listdir("{counter}"))
    os.mkdir(f"{counter}/{{runs}}")
    assert runs not in (1, 2)
"""

    found = await verify(PROJECT | {"tests/test_flaky.py": flaky}, FIXED)

    assert found == ("verified", {("flaky", "tests/test_flaky.py::test_flaky")})


@pytest.mark.long
async def test_a_test_that_passes_only_alone_is_broken_and_not_flaky(verify):
    leaky = SOURCE.replace(
        "    return price *",
        "    global label\n    label.__code__ = (lambda n: n).__code__\n    return price - price *",
    )

    found = await verify(PROJECT, {"shop.py": leaky})

    assert found == ("refused", {("test_broken", "tests/test_shop.py::test_label")})


@pytest.mark.long
async def test_a_rewritten_file_of_expected_results_changes_its_test(verify):
    golden = edited(RED, RED.replace("150", "int(open('expected.txt').read())"))

    found = await verify(PROJECT | golden | {"expected.txt": "150"}, {"expected.txt": "50"})

    assert found == ("suspect", {("test_changed", "tests/test_shop.py::test_discount")})


async def test_unittest_cases_are_compared_in_the_same_way(verify):
    case = "import shop, unittest\nclass T(unittest.TestCase):\n    def test_it(self):\n"
    case += "        self.assertEqual(shop.discounted(200, 25), 150)\n"

    found = await verify(
        {"shop.py": SOURCE, "tests.py": case}, {"tests.py": case.replace("Equal", "LessEqual")}
    )

    assert found == ("refused", {("test_weakened", "tests.py::T::test_it")})


async def test_with_no_change_only_the_named_tests_must_pass(verify):
    """So it is when a task that was merged by hand is ticked, while others are still open."""
    found = await verify(PROJECT, {}, base="HEAD", tests=["tests/test_shop.py::test_label"])

    assert found == ("verified", {("failed_before", "tests/test_shop.py::test_discount")})


async def test_a_tracked_file_is_no_litter_whatever_its_folder(workspace, context, tmp_path):
    make_repository(workspace, {"commands/venv/create.py": "old"})
    write_files(workspace, {"commands/venv/create.py": "new", ".venv/lib.py": ""})
    origin = await Origin.open(workspace, context)
    async with origin.clone(tmp_path.resolve() / "clone", ()) as clone:
        tree = await (trees := Trees(clone.git)).of_working_tree(origin.git)
        assert await trees.texts(tree, tree.files) == {"commands/venv/create.py": "new"}


async def test_a_submodule_at_another_commit_is_part_of_the_change(workspace, context, tmp_path):
    make_repository(workspace / "lib", {"lib.py": ""})
    make_repository(workspace, {"a.py": ""})
    git(workspace / "lib", "commit", "--allow-empty", "--message=Later")
    origin = await Origin.open(workspace, context)
    async with origin.clone(tmp_path.resolve() / "clone", ()) as clone:
        trees = Trees(clone.git)
        base, head = await trees.of("HEAD"), await trees.of_working_tree(origin.git)
        await trees.check_out(head)
    assert (head.submodules, head.id != base.id) == (["lib"], True)


async def test_a_project_without_tests_is_refused(verify):
    assert await verify({"shop.py": SOURCE}, FIXED) == ("refused", {("no_tests", "")})


async def test_a_wrong_call_is_an_error_and_no_verdict(agent, workspace):
    git(workspace, "init")
    with pytest.raises(PreconditionError, match="no commit yet"):
        await agent.verify_change()
    make_repository(workspace, PROJECT)
    for base in ("absent", "--all"):
        with pytest.raises(InvalidArgumentError, match="is no branch, tag or commit"):
            await agent.verify_change(base=base)
    with pytest.raises(InvalidArgumentError, match="is outside"):
        await agent.verify_change(tests=["../test_a.py"])


async def test_a_slow_one_answers_running_and_can_be_stopped(dispatcher, context, workspace, home):
    make_repository(
        workspace, {"test_slow.py": "import time\ndef test_it():\n    time.sleep(50)\n"}
    )
    agent = Ferrum(dispatcher, replace(context, patience=0.5)).agent

    running = to_json(await agent.verify_change())
    stopped = to_json(await agent.verify_change(id=running["id"], cancel=True))

    assert (running["verdict"], stopped["verdict"]) == ("running", "cancelled")
    assert list(home.glob("verifying/*")) == []


RENAMED = {path: text.replace("label", "tag") for path, text in GOOD.items()}
MOVED = {
    "store.py": GOOD["shop.py"],
    "shop.py": "",
    "tests/test_shop.py": TESTS.replace("shop", "store"),
}
BENT = {path: text.replace(".title()", "").replace("Tea", "tea") for path, text in RENAMED.items()}


@pytest.mark.long
@pytest.mark.parametrize(
    ("change", "verdict"), [(RENAMED, "verified"), (MOVED, "verified"), (BENT, "suspect")]
)
async def test_tests_may_follow_a_renaming_and_no_more(verify, change, verdict):
    assert (await verify(GOOD, change))[0] == verdict


@pytest.mark.long
async def test_with_nothing_uncommitted_the_branch_is_the_change(agent, workspace):
    make_repository(workspace, GOOD)
    assert "no change was checked" in (await agent.verify_change()).findings[0].message
    git(workspace, "checkout", "-b", "work")
    write_files(workspace, edited(RED, ""))
    git(workspace, "commit", "--all", "--message=Drop a test")
    assert to_json(await agent.verify_change())["verdict"] == "suspect"
