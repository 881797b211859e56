import time
from datetime import UTC, datetime

import click
import pytest

from ferrum.cli.common.parameters import SPAN, TIME, UNTIL, UTC_TIME, Span

# 23:00 in Berlin, on the night in which its clocks go forward.
NOW = datetime(2026, 3, 28, 22, tzinfo=UTC).timestamp()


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
def test_until_is_read_as_people_type_it(berlin, monkeypatch, text, hours):
    monkeypatch.setattr(time, "time", lambda: NOW)
    assert UNTIL(text) == hours * 3600


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [
        ("--until", "7", "no time"),
        ("--until", "25:00", "no time"),
        ("--until", "", "no time"),
        ("--until", "2020-01-01", "has passed"),
        ("--task-time", "0s", "too short"),
        ("--budget", "ten", "no limit"),
        ("--budget", "5/day", "has no period"),
        ("--budget", "0tokens", "must be from 1"),
        ("--agent-command", "", "is empty"),
    ],
)
def test_a_wrong_option_is_named(cli, option, value, cause):
    assert cause in cli("run", option, value, code=2).stderr


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("0.5", 0.5), ("45s", 45), ("1h30m", 5400), ("2 Weeks", 1209600)],
)
def test_a_span_is_seconds_or_has_units(text, seconds):
    assert SPAN(text) == seconds


@pytest.mark.parametrize("text", ["", "-1", "nan", "inf", "1h30", "5x", "9" * 400])
def test_what_is_no_span_is_refused(text):
    with pytest.raises(click.BadParameter):
        SPAN(text)


def test_a_span_can_be_none_or_whole():
    assert list(map(Span(0, whole=True), ["0", "0.2"])) == [0, 1]


def test_a_time_without_a_zone_is_local_but_for_budgets_days(berlin):
    assert TIME("2026-01-31").ToJsonString() == "2026-01-30T23:00:00Z"
    assert TIME("2026-01-31t00:00z") == UTC_TIME("2026-01-31") == UTC_TIME("2026-01-31T01:00+01:00")
