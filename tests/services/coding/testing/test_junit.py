from dataclasses import replace

import pytest

from ferrum.api.runner.v1 import runner_pb2
from ferrum.client import to_json
from ferrum.services.coding.testing.junit import JUnitTests
from ferrum.services.coding.testing.verdict import judge

GOOD = '<testsuite><testcase classname="app.Shop" name="sells é" time="0.5"/></testsuite>'
ENTITIES = '<!DOCTYPE a [<!ENTITY e "x">]><testsuite><testcase name="&e;"/></testsuite>'


@pytest.fixture
def verdict(workspace):
    """The answer for a job that wrote the given report."""

    def read(content, exit_code=0, report=""):
        file = runner_pb2.Artifact(path="out/junit.xml", content=content)
        job = runner_pb2.RunCommandResponse(
            status=runner_pb2.JOB_STATUS_EXITED,
            exit_code=exit_code,
            artifacts=[file],
            working_folder=str(workspace),
        )
        tests = JUnitTests(argv=["test"], workspace=workspace, report=report)
        return to_json(judge(job, tests.read(job), all_results=True))

    return read


@pytest.mark.parametrize(
    "xml",
    [
        GOOD.encode(),
        GOOD.encode("utf-8-sig"),
        f'<?xml version="1.0" encoding="UTF-16"?>\r\n{GOOD}'.encode("utf-16"),
        f'\n<?xml version="1.0" encoding="ISO-8859-1"?>{GOOD}'.encode("latin-1"),
        f'<testsuites xmlns="urn:x">\x1b[31m{GOOD}</testsuites>'.encode(),
    ],
    ids=["plain", "bom", "utf-16", "latin-1", "namespace-and-colour"],
)
def test_a_report_is_read_however_it_was_saved(verdict, xml):
    answer = verdict(xml)

    assert (answer["status"], answer["framework"]) == ("passed", "junit")
    assert [(one["id"], one["seconds"]) for one in answer["results"]] == [
        ("app.Shop::sells é", 0.5)
    ]


@pytest.mark.parametrize(
    ("xml", "exit_code", "status", "reason"),
    [
        ("<testsuite/>", 0, "no_tests", "no test ran"),
        (GOOD.replace("/>", "><skipped/></testcase>"), 0, "no_tests", "skipped"),
        (GOOD.replace("/>", "><failure/></testcase>"), 0, "failed", "1 failed"),
        (GOOD, 1, "error", "exit code 1"),
        (GOOD.replace("<testsuite>", '<testsuite errors="10">'), 0, "error", "counts a failure"),
        (GOOD[:-5], 0, "error", "well-formed"),
        ("<html/>", 0, "error", "not JUnit"),
        (ENTITIES, 0, "error", "DOCTYPE"),
        ("<testsuite>" * 5000, 0, "error", "nested"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_doubtful_report_is_no_pass(verdict, xml, exit_code, status, reason):
    answer = verdict(xml.encode(), exit_code, report="out/*.xml")

    assert answer["status"] == status
    assert reason in answer["message"]


async def test_a_report_that_is_too_large_is_no_pass(run_tests):
    answer = await run_tests(command=["truncate", "--size=13M", "junit.xml"])
    assert answer["status"] == "error"
    assert "12 MiB" in answer["message"]


async def test_a_report_that_the_command_didnt_write_is_not_believed(run_tests, context, sandbox):
    files = {"junit.xml": GOOD, "ferrum.toml": 'test_command = "true"\ntest_report = "junit.xml"'}
    context = replace(context, sandbox=sandbox)

    stale = await run_tests(files, context=context)
    again = await run_tests(context=context, command=["sed", "-i", "", "junit.xml"])

    assert (stale["status"], again["status"]) == ("error", "passed")
    assert "wrote no JUnit report" in stale["message"]


async def test_a_missing_command_is_an_error(run_tests):
    answer = await run_tests(command=["absent"])

    assert answer["status"] == "error"
    assert "'absent' can't be started" in answer["message"]


@pytest.mark.long
async def test_pytests_own_report_gives_the_same_ids(run_tests):
    test = "import calc\nclass TestA:\n    def test_b(self): assert calc.ONE == 2"
    files = {"src/calc.py": "ONE = 1", "tests/test_a.py": test}

    answer = await run_tests(files, command=["pytest", "--junitxml=r.xml"], report="r.xml")

    assert answer["by_id"]["tests/test_a.py::TestA::test_b"]["message"].startswith("assert 1 == 2")
