import pytest

from ferrum.services.agent.executors.loop.repetition import Repetition


def first_alarm(steps, *, failed=False, **thresholds):
    """The number of the step at which a loop is seen."""
    repetition = Repetition(**thresholds)
    alarms = [repetition.see(action, result, failed=failed) for action, result in steps]
    return next((number for number, alarm in enumerate(alarms, 1) if alarm), None)


def test_a_result_may_come_four_times_and_an_error_three():
    assert first_alarm([("ls", "a.py")] * 9) == 4
    assert first_alarm([("cat b.py", "no such file")] * 9, failed=True) == 3


def test_cycles_are_seen_after_three_rounds():
    assert first_alarm([("edit a to b", "ok"), ("edit b to a", "ok")] * 9) == 6
    assert first_alarm([("edit a to b", "ok"), ("test", "red"), ("edit b to a", "ok")] * 9) == 9


def test_thresholds_are_the_callers():
    assert first_alarm([("ls", "a.py")] * 20, same=10) == 10
    assert first_alarm([("ls", "gone")] * 20, failed=True, errors=5) == 5
    assert first_alarm([("a", ""), ("b", "")] * 20, alternation=4) == 4
    assert first_alarm([("sleep 5", "")] * 20, polls=7) == 7


def test_a_loop_is_described_until_it_is_left():
    repetition = Repetition()
    alarms = [repetition.see("cat\n  b.py", "gone", failed=True) for _ in range(4)]
    assert alarms[2:] == [f"the same error {n} times in a row: cat b.py" for n in (3, 4)]
    assert repetition.see("ls", "a.py", failed=False) == ""


@pytest.mark.parametrize(
    "result",
    [
        "1 failed in 0.{n}1s",
        "Tests: 1 failed ({n}2 ms)",
        "real 0m{n}.004s",
        '{{"job_id": "x{n}", "seconds": 1.{n}, "failed": 1}}',
        "Chunk ID: {n}f2c\nWall time: 0.{n} seconds\nExit code 1",
        "<Thing object at 0x7f3a5c{n}0>",
        "2026-01-02T03:04:0{n}.12Z error",
        "see job-{n}0a1",
        "request 123e4567-e89b-12d3-a456-42661417400{n} failed",
        "no file /tmp/pytest-of-me/pytest-{n}/a, nor /tmp/tmpab{n}_9xyz",
    ],
)
def test_what_differs_in_every_run_hides_no_loop(result):
    assert first_alarm([("pytest", result.format(n=n)) for n in range(9)]) == 4


def test_work_that_gets_somewhere_is_no_loop():
    edits = [step for n in range(50) for step in [(f"edit {n}", "ok"), ("test", "1 failed")]]
    assert first_alarm(edits) is None
    assert first_alarm([("tail log", f"{n} of 50 done") for n in range(50)]) is None
    assert first_alarm([(f"grep name{n}", "") for n in range(50)], failed=True) is None


@pytest.mark.parametrize(
    "cycle",
    [
        [('status {"id": "7"}', '{"status": "running"}')],
        [("sleep 10; cat log", "building")],
        [('BashOutput {"id": "7"}', "")],
        [('run_command {"argv": ["sleep", "5"]}', ""), ("cat log", "building")],
    ],
)
def test_polling_goes_on_for_long_but_not_for_ever(cycle):
    assert first_alarm(cycle * 100) == 60 * len(cycle)
