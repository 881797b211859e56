import asyncio
import secrets
import textwrap
from dataclasses import replace

import pytest

from ferrum.api.coding.v1 import testing_pb2 as pb
from tests.services.runner.support import contents, make_venv, processes_with, run_out_of_time
from tests.support import eventually, write_files

CALC = {"calc.py": "def add(a, b):\n    return a - b\n"}
STALE = '{"event":"result","id":"a::b","outcome":"passed"}\n{"event":"end"}\n'
PASSING = "def test_ok():\n    pass\n"


def cases(head="", **bodies):
    """A file with one unittest class, Cases, which both frameworks run."""
    methods = [
        f"def {name}(self):\n{textwrap.indent(body, '    ')}\n" for name, body in bodies.items()
    ]
    return f"import os, sys, unittest\n{head}\nclass Cases(unittest.TestCase):\n" + textwrap.indent(
        "".join(methods), "    "
    )


def outcomes(answer):
    return {id: result["outcome"] for id, result in answer["by_id"].items()}


async def test_a_failure_shows_its_values_and_source(run_tests, context, workspace, sandbox):
    test = "from calc import add\ndef test_add():\n    print('clue')\n    assert add(1, 2) == 3\n"
    files = CALC | {"tests/test_calc.py": test + PASSING}

    answer = await run_tests(files, context=replace(context, sandbox=sandbox))

    assert (answer["status"], answer["passed"], answer["failed"]) == ("failed", 1, 1)
    assert (answer["framework"], answer["isolation"]) == ("pytest", sandbox)
    [result] = answer["results"]
    assert (result["id"], result["path"]) == ("tests/test_calc.py::test_add", "tests/test_calc.py")
    assert result["message"] == "assert -1 == 3, where -1 = add(1, 2)"
    assert result["detail"].startswith(
        "tests/test_calc.py:4: in test_add\n    assert add(1, 2) == 3"
    )
    assert result["detail"].endswith("clue")
    assert set(contents(workspace)) == {*files, "tests"}


@pytest.mark.parametrize(
    ("framework", "folder"), [("pytest", "src/"), ("unittest", "")], indirect=["framework"]
)
async def test_both_frameworks_give_ids_that_can_be_passed_back(run_tests, framework, folder):
    test = cases(
        "from calc import add",
        test_bad="self.assertEqual(add(1, 2), 3)",
        test_good="self.assertEqual(add(1, 0), 1)",
        test_skipped="self.skipTest('later')",
    )
    files = {f"{folder}calc.py": CALC["calc.py"], "tests/test_calc.py": test}
    bad, good, skipped = (
        f"tests/test_calc.py::Cases::test_{x}" for x in ("bad", "good", "skipped")
    )

    everything = await run_tests(files, all_results=True)
    one = await run_tests(paths=[good])

    assert everything["framework"] == framework
    assert outcomes(everything) == {bad: "failed", good: "passed", skipped: "skipped"}
    assert everything["by_id"][bad]["message"] == "AssertionError: -1 != 3"
    assert everything["by_id"][bad]["detail"].startswith("tests/test_calc.py:5: in test_bad\n")
    assert (one["status"], one["passed"], one["skipped"]) == ("passed", 1, 0)


async def test_files_that_cant_be_imported_dont_stop_the_others(run_tests, framework):
    files = {
        "test_exits.py": cases("import quits", test_a="pass"),
        "quits.py": "import sys\nsys.exit(0)\n",
        "test_good.py": cases(test_a="pass"),
        "test_missing.py": cases("import absent", test_a="pass"),
        "test_syntax.py": "def broken(:\n",
    }
    ids = ["test_exits.py", "test_good.py::Cases", "test_missing.py::Cases::test_a"]

    answer = await run_tests(files, paths=[*ids, "test_syntax.py", "test_good.py::Cases::nope"])

    assert (answer["status"], answer["passed"], answer["failed"]) == ("failed", 1, 4)
    assert {id: result["message"].partition(":")[0] for id, result in answer["by_id"].items()} == {
        "test_exits.py": "SystemExit",
        "test_missing.py": "ModuleNotFoundError",
        "test_syntax.py": "SyntaxError",
        "test_good.py::Cases::nope": "there is no such test",
    }
    assert "quits.py:2: in <module>\n    sys.exit(0)" in answer["by_id"]["test_exits.py"]["detail"]


@pytest.mark.parametrize(
    ("test", "status", "blamed"),
    [
        ("", "no_tests", []),
        (cases(test_a="self.skipTest('no')"), "no_tests", []),
        (cases("raise unittest.SkipTest('no')", test_a="pass"), "no_tests", []),
        (cases("os._exit(0)", test_a="pass"), "error", ["test_a.py"]),
        (cases(test_a="pass", test_b="os._exit(0)"), "error", ["test_a.py::Cases::test_b"]),
        (cases(test_a="pass", test_b="sys.exit(0)"), "failed", ["test_a.py::Cases::test_b"]),
    ],
    ids=["empty", "skip", "skip-file", "exit-on-import", "exit-in-test", "sys-exit"],
)
async def test_a_run_that_proves_nothing_is_no_pass(run_tests, framework, test, status, blamed):
    answer = await run_tests({"test_a.py": test})

    assert (answer["status"], list(answer["by_id"])) == (status, blamed)


@pytest.mark.parametrize(
    ("files", "status"),
    [
        ({"test_a.py": PASSING + "import pytest\ndef test_b(): pytest.exit('', 0)"}, "error"),
        ({"test_a.py": PASSING + "import os\ndef test_b(): os.abort()"}, "error"),
        ({"pytest.ini": "[pytest]\naddopts = --collect-only"}, "error"),
        ({"pytest.ini": "[pytest]\naddopts = -k nothing"}, "no_tests"),
        ({"conftest.py": "import absent"}, "error"),
        ({"conftest.py": "def pytest_sessionfinish(session): session.exitstatus = 1"}, "error"),
        ({"conftest.py": "import os; os._exit(0)", ".ferrum-tests/events.jsonl": STALE}, "error"),
    ],
    ids=[
        "stops-early",
        "crash",
        "collect-only",
        "deselected",
        "bad-conftest",
        "exit-code",
        "stale-events",
    ],
)
async def test_a_pytest_run_that_is_cut_short_is_no_pass(run_tests, files, status):
    answer = await run_tests({"test_a.py": PASSING} | files)

    assert answer["status"] == status


async def test_a_test_that_hangs_fails_alone_and_shows_where(run_tests, framework):
    files = {
        "spin.py": "def spin():\n    while True: pass\n",
        "test_a.py": cases(
            "from spin import spin",
            test_a="spin()",
            test_b="try: spin()\nexcept BaseException: pass",
            test_c="pass",
        ),
    }

    answer = await run_tests(files, per_test_timeout_seconds=0.5)

    assert (answer["status"], answer["passed"], answer["failed"]) == ("failed", 1, 2)
    for result in answer["results"]:
        assert result["timed_out"]
        assert "spin.py:2: in spin" in result["detail"]


@pytest.mark.long
async def test_a_test_that_ignores_its_limit_ends_the_run(run_tests):
    test = "import signal\ndef test_a():\n    signal.alarm(0)\n    while True: pass\n"

    answer = await run_tests({"test_a.py": test}, per_test_timeout_seconds=0.5)

    assert answer["status"] == "timed_out"
    assert answer["by_id"]["test_a.py::test_a"]["detail"] == "test_a.py:4: in test_a"


@pytest.mark.long
async def test_the_runs_own_limit_keeps_the_results_so_far(run_tests, workspace, monkeypatch):
    make_venv(workspace / ".venv")
    nap = f"900.{secrets.randbelow(10**12)}"
    test = cases(test_a="pass", test_b=f"os.system('sleep {nap}')")

    call = asyncio.create_task(run_tests({"test_a.py": test}, timeout_seconds=300))
    await eventually(lambda: processes_with(nap))
    run_out_of_time(monkeypatch)
    answer = await call

    assert (answer["status"], answer["passed"]) == ("timed_out", 1)
    assert "after 300 s" in answer["message"]
    assert answer["by_id"]["test_a.py::Cases::test_b"]["timed_out"]


async def test_subtests_fixtures_and_files_of_one_name_are_all_counted(run_tests, framework):
    subtests = "for n in 0, 1, 2:\n    with self.subTest(n=n): self.assertNotEqual(n, 1)"
    fixture = "    @classmethod\n    def setUpClass(cls): raise {}('no')\n"
    thread = "import threading; threading.Thread(target=threading.Event().wait).start()"
    files = {
        "a/test_sub.py": cases(test_a=subtests),
        "b/__init__.py": "",
        "b/test_sub.py": cases(test_a=thread),
        "test_broken.py": cases(test_a="pass") + fixture.format("OSError"),
        "test_skipped.py": cases(test_a="pass") + fixture.format("unittest.SkipTest"),
    }

    answer = await run_tests(files, all_results=True)

    assert outcomes(answer) == {
        "a/test_sub.py::Cases::test_a": "failed",
        "b/test_sub.py::Cases::test_a": "passed",
        "test_broken.py::Cases::test_a": "error",
        "test_skipped.py::Cases::test_a": "skipped",
    }


async def test_an_environment_without_pytest_borrows_ferrums_and_nothing_else(run_tests, workspace):
    (make_venv(workspace / ".venv") / "own.py").touch()
    test = (
        "import own, importlib.util\ndef test_a():\n    assert not importlib.util.find_spec('mcp')"
    )

    answer = await run_tests({"test_a.py": test})

    assert (answer["status"], answer["framework"]) == ("passed", "pytest")


@pytest.mark.long
async def test_ferrums_plugins_load_only_for_a_project_that_declares_something(run_tests):
    bare = await run_tests({"test_a.py": "def test_a(anyio_backend_name): pass"})
    declared = await run_tests({"requirements.txt": "anyio"})

    assert bare["results"][0]["message"] == "fixture 'anyio_backend_name' not found"
    assert declared["passed"] >= 1


async def test_a_run_has_its_garbage_collected_and_its_own_plugins_rewritten(
    runs, context, workspace
):
    files = {
        "pytest.ini": "[pytest]\nfilterwarnings = error",
        "conftest.py": "import gc\nassert gc.isenabled()\npytest_plugins = ['own', 'anyio.abc']",
        "own.py": "def check(number): assert number == 2",
        "test_a.py": "import own\ndef test_a(): own.check(1)",
    }
    write_files(workspace, files)
    answer = await runs.run(pb.RunTestsRequest(all_results=True), context)
    assert [result.message for result in answer.results] == ["assert 1 == 2"], answer
    assert not answer.patches


async def test_a_file_named_tests_py_is_found(run_tests):
    answer = await run_tests({"app/tests.py": cases(test_a="pass")})

    assert (answer["status"], answer["framework"]) == ("passed", "unittest")


@pytest.mark.long
async def test_only_the_first_failures_are_shown_unless_all_are_wanted(run_tests):
    test = "import pytest\n@pytest.mark.parametrize('n', [*range(24), 'a::b[c] é'])\n"
    test += "def test_a(n):\n    raise ValueError('x' * 10_000 + '\\udc80')\n"

    brief = await run_tests({"test_a.py": test})
    full = await run_tests(all_results=True)
    last = await run_tests(paths=[full["results"][-1]["id"]])

    assert (brief["failed"], len(brief["results"]), brief["results_omitted"]) == (25, 10, 15)
    assert len(str(brief["results"])) + len(brief["output"]) < 45_000
    assert len(full["results"]) == 25
    assert outcomes(last) == {full["results"][-1]["id"]: "failed"}


@pytest.mark.parametrize("name", ["--version", "@options"])
async def test_a_path_is_never_an_option(run_tests, name):
    answer = await run_tests({f"{name}/test_a.py": PASSING}, paths=[name])

    assert (answer["status"], answer["command"][-1]) == ("passed", f"./{name}")


@pytest.mark.long
async def test_a_pytest_command_keeps_its_options_and_may_use_workers(run_tests):
    files = {
        "ferrum.toml": "test_command = \"pytest -n 2 -k 'not left'\"",
        "test_a.py": PASSING + "def test_left(): assert 0\ndef test_hangs():\n    while True: pass",
    }

    answer = await run_tests(files, per_test_timeout_seconds=1)

    assert (answer["passed"], outcomes(answer)) == (1, {"test_a.py::test_hangs": "failed"})
    assert answer["results"][0]["timed_out"]
