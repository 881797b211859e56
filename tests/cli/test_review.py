import json
from functools import partial

import pytest
from mcp import Client, StdioServerParameters

from tests.services.review.support import SHOP, in_a_class
from tests.support import FERRUM, make_repository, write_files


def test_it_reports_in_each_form_and_fails_only_if_asked_to(cli, workspace, home):
    write_files(workspace, SHOP)
    review = partial(cli, "review")

    text = review("--sarif", "out.sarif", "--markdown", "out.md")
    failing = review("src", "--json", "--fail-on", "HIGH", code=1)

    assert text.stdout.startswith("critical sql-injection (CWE-89) src/Store.java:8:16\n")
    assert ">  8 |         return statement.executeQuery(sql);" in text.stdout
    (finding,) = json.loads(failing.stdout)["findings"]
    fixed = [finding[name] for name in ("rule", "category", "severity", "path", "line", "cwe")]
    assert fixed == ["sql-injection", "security", "critical", "Store.java", 8, 89]
    assert json.loads((workspace / "out.sarif").read_text())["runs"][0]["results"]
    assert "### SQL injection at `src/Store.java:8`" in (workspace / "out.md").read_text()
    review("gone", code=2)
    review("--sarif", "src/Store.java", code=2)
    assert not (home / "daemon").exists()


def test_a_model_on_disk_may_be_named_by_a_relative_path(cli, workspace, no_daemon):
    write_files(workspace, SHOP | {"m.gguf": "no model"})

    notes = json.loads(cli("review", "--explain=1", "--model=m.gguf", "--json").stdout)["notes"]

    assert f"{workspace / 'm.gguf'} is not a GGUF model" in notes[0]


@pytest.mark.long
def test_a_baseline_takes_every_page_of_findings_and_lets_a_new_one_fail(cli, workspace):
    many = "".join(f'boolean is{n}(String s) {{ return s == "a"; }}\n' for n in range(1100))
    make_repository(workspace, {"src/A.java": in_a_class(many)})
    review = partial(cli, "review", "--fail-on=low", cwd="src")

    assert "1,100 findings" in review("--write-baseline").stdout
    review()
    write_files(workspace, SHOP)
    review(code=1)
    assert "1 finding" in review("--write-baseline", "Store.java").stdout
    review()


async def test_an_mcp_client_reviews_and_reads_the_rule(environ, workspace):
    write_files(workspace, SHOP)
    arguments = ["mcp", "review", "--root", str(workspace)]

    async with Client(StdioServerParameters(command=FERRUM, args=arguments, env=environ)) as client:
        found = (await client.call_tool("review_code", {"severity": "high"})).structured_content
        told = await client.call_tool("review_rules", {"ids": [found["findings"][0]["rule"]]})

    assert "PreparedStatement" in told.structured_content["rules"][0]["quiet"]
