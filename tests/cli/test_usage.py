import csv
import io
import json

import pytest


@pytest.fixture
def record(cli):
    def run(model="claude-sonnet-4-6", **fields):
        call = {"provider": "anthropic", "model": model, "input_tokens": 1000} | fields
        cli("call", "usage_record", json.dumps(call))

    return run


def cells(output):
    return [" ".join(line.split()) for line in output.splitlines()]


def test_a_report_shows_unpriced_calls_until_they_are_repriced(cli, record):
    assert "No usage" in cli("usage").stdout
    record(purpose="code")
    record("next", purpose="code", failed=True, estimated=True)
    assert cells(cli("usage", "--by", "Purpose, model").stdout)[:5] == [
        "Purpose Model Calls Failed Share Input Cache read Cache write Output Cost",
        "code claude-sonnet-4-6 1 0 50.0% 1,000 0 0 0 $0.003",
        "code next 1 1 50.0% 1,000 0 0 0 1 unpriced",
        "Total 2 1 100.0% 2,000 0 0 0 $0.003 + 1 unpriced",
        "Estimated: 1 call.",
    ]
    assert "$0.003 + 1 unpriced $0.00 at most $1.00" in cells(cli("budget", "set", "1").stdout)[1]
    assert cli("usage", "--csv").stdout.splitlines()[2].endswith(',""')
    assert cells(cli("usage", "list").stdout)[1].endswith("failed, estimated 1,000 0 0 0 unpriced")

    price = "usage", "price", "set", "anthropic", "next", "--input", "$2", "--output", "10"
    assert "1 unpriced call" in cli(*price).stdout
    assert "Priced: 1 call" in cli("usage", "reprice").stdout
    assert json.loads(cli("usage", "--project", ".", "--json").stdout)["total"]["cost"] == "0.005"
    assert "anthropic next $2.00" in cells(cli("usage", "price", "list").stdout)[1]
    cli("usage", "price", "remove", "anthropic", "next")
    assert "No usage" in cli("usage", "--until", "2020-01-01").stdout


def test_no_label_becomes_a_formula_or_drives_the_terminal(cli, record):
    written = {
        "=1+1": "'=1+1",
        " +1": "' +1",
        "-1": "'-1",
        "@a": "'@a",
        "＝1": "'＝1",
        "\t=1\r\n\x1b": "\\t=1\\r\\n\\x1b",
        'é, "b";=1': 'é, "b";=1',
    }
    for agent in written:
        record(agent=agent)
    rows = list(csv.DictReader(io.StringIO(cli("usage", "--by", "agent", "--csv").stdout)))
    assert {row["agent"]: row["cost"] for row in rows} == dict.fromkeys(written.values(), "0.003")
    assert "\\x1b" in cli("usage", "--by", "agent").stdout


def test_budgets_are_set_listed_and_removed(cli):
    cli("budget", "set", "1.5M tokens/Month", "--project", ".")
    assert cli("token", "create", "CI", "--budget", "15/day").stdout.startswith("ferrum_")
    assert cells(cli("budget", "list").stdout)[1:] == [
        "token ci $15.00/day $0.00 $0.00 $15.00",
        "project workspace 1,500,000 tokens/month 0 0 1,500,000",
    ]
    cli("budget", "remove", "--token", "ci", "--period", "month", code=2)
    cli("budget", "remove", "--token", "ci")
    assert len(json.loads(cli("budget", "list", "--json").stdout)["budgets"]) == 1


def test_a_token_whose_budget_is_refused_is_not_issued(cli):
    for limit in ("15/week", "0.5tokens"):
        cli("token", "create", "ci", "--budget", limit, code=2)
    assert "There is no token" in cli("token", "list").stdout


@pytest.mark.parametrize(
    "arguments",
    [
        ("usage", "--by", "colour"),
        ("usage", "--csv", "--json"),
        ("usage", "--since", "soon"),
        ("usage", "--json", "list"),
        ("budget", "set", "5k"),
        ("budget", "set", "5", "--run", ""),
        ("budget", "set", "5", "--task", "t"),
    ],
)
def test_a_wrong_call_exits_with_2(cli, arguments):
    assert "Error" in cli(*arguments, code=2).stderr
