import time
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from ferrum.cli.run import command
from ferrum.cli.run_options import seconds_until

# 23:00 in Berlin, on the night in which its clocks go forward.
NOW = datetime(2026, 3, 28, 22, tzinfo=UTC).timestamp()


@pytest.fixture
def berlin(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    ("text", "hours"),
    [
        ("07:00", 7),
        ("7 AM", 7),
        ("11:30pm", 0.5),
        ("23:00", 23),
        ("90m", 1.5),
        ("1h 30min", 1.5),
        ("2026-03-29T00:00Z", 2),
        ("2026-03-29 01:00", 2),
    ],
)
def test_until_is_read_as_people_type_it(berlin, text, hours):
    assert seconds_until(text, NOW) == hours * 3600


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [
        ("--until", "7", "no time"),
        ("--until", "25:00", "no time"),
        ("--until", "", "no length of time"),
        ("--until", "2020-01-01", "has passed"),
        ("--task-time", "0s", "no length of time"),
        ("--budget", "ten", "no limit"),
        ("--budget", "5/day", "has no period"),
        ("--budget", "0tokens", "must be from 1"),
        ("--agent-command", "", "is empty"),
    ],
)
def test_a_wrong_option_is_named(option, value, cause):
    done = CliRunner().invoke(command, [option, value])
    assert (done.exit_code, cause in done.output) == (2, True)
