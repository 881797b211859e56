from dataclasses import replace

import pytest

GOOD = '<testsuite><testcase classname="app.Shop" name="sells é" time="0.5"/></testsuite>'
ENTITIES = '<!DOCTYPE a [<!ENTITY e "x">]><testsuite><testcase name="&e;"/></testsuite>'


@pytest.fixture
def report(run_tests):
    """Run a command that writes the given report."""

    async def run(xml, exit_code=0, **fields):
        command = ["sh", "-c", f"mkdir out; cp given out/junit.xml; exit {exit_code}"]
        return await run_tests({"given": xml}, command=command, all_results=True, **fields)

    return run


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
async def test_a_report_is_read_however_it_was_saved(report, xml):
    answer = await report(xml)

    assert (answer["status"], answer["framework"]) == ("passed", "junit")
    assert answer["by_id"]["app.Shop::sells é"]["seconds"] == 0.5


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
        (GOOD + " " * 13 * 2**20, 0, "error", "12 MiB"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_a_doubtful_report_is_no_pass(report, xml, exit_code, status, reason):
    answer = await report(xml, exit_code, report="out/*.xml")

    assert answer["status"] == status
    assert reason in answer["message"]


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


async def test_pytests_own_report_gives_the_same_ids(run_tests):
    test = "import calc\nclass TestA:\n    def test_b(self): assert calc.ONE == 2"
    files = {"src/calc.py": "ONE = 1", "tests/test_a.py": test}

    answer = await run_tests(files, command=["pytest", "--junitxml=r.xml"], report="r.xml")

    assert answer["by_id"]["tests/test_a.py::TestA::test_b"]["message"].startswith("assert 1 == 2")
