import pytest

from ferrum.client import InvalidArgumentError


async def test_a_python_test_is_written_and_its_tests_are_listed(coding, workspace):
    content = (
        "def test_a(): ...\nclass TestB:\n    async def test_c(self): ...\ndef helper(): ...\n"
    )
    done = await coding.write_test(path="tests/test_x.py", content=content)
    assert (done.created, done.tests) == (True, ["test_a", "TestB::test_c"])
    assert (workspace / "tests/test_x.py").read_text() == content


@pytest.mark.parametrize(
    "path",
    [
        "a_test.go",
        "a.spec.ts",
        "src/DateTest.java",
        "__tests__/a.js",
        "conftest.py",
        "tests/util.py",
    ],
)
async def test_other_conventions_and_helpers_are_accepted(coding, path):
    assert (await coding.write_test(path=path, content="x = 1\n")).created


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        ("src/dates.py", "def test_a(): ...", "isn't a test's path"),
        ("latest.py", "def test_a(): ...", "isn't a test's path"),
        ("tests/../contest.py", "def test_a(): ...", "isn't a test's path"),
        ("test_a.py", "x = 1\ndef test_a(:\n", "syntax error at line 2"),
        ("test_a.py", "def check(): ...", "would hold no test"),
        ("test_a.py", "x = " + "-" * 100_000 + "1", "nested too deeply"),
    ],
    ids=range(6),
)
async def test_what_no_runner_would_run_is_not_written(coding, workspace, path, content, message):
    with pytest.raises(InvalidArgumentError, match=message):
        await coding.write_test(path=path, content=content)
    assert not list(workspace.iterdir())
