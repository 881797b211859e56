from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrum.client import FerrumError, InvalidArgumentError, LimitExceededError
from ferrum.services.agent.task_list import Task, parse_tasks, read_tasks
from tests.fuzzing.parsers import limited

FULL = """\
# Tasks

- [x] Earlier work
  id: earlier
- [ ] Accept ISO week dates in café
  id: week-dates
  test: tests/test_dates.py, tests/test_b.py::test_c
  Weeks start on Monday.

    See the standard.
  check: pytest hidden/
  files: src/dates.py
  after: earlier
  budget: 0.50
  domain: parsing

Some words that belong to no task.
"""
EXPECTED = Task(
    id="week-dates",
    title="Accept ISO week dates in café",
    description="Weeks start on Monday.\n\n  See the standard.",
    tests=("tests/test_dates.py", "tests/test_b.py::test_c"),
    check="pytest hidden/",
    files=("src/dates.py",),
    after_done=("earlier",),
    budget=Decimal("0.50"),
    domain="parsing",
)


def ids(text):
    return [task.id for task in parse_tasks(text)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_however_it_is_saved_it_gives_the_same_task(workspace, encoding, line_end):
    (workspace / "Tasks.md").write_bytes(FULL.replace("\n", line_end).encode(encoding))
    assert read_tasks(workspace) == [EXPECTED]


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("- [ ]", "* [ ]"),
        ("- [ ]", "12. [ ]"),
        ("- [ ]", "-[]"),
        ("- [ ]", "- [\N{NO-BREAK SPACE}]"),
        ("[x]", "[X]"),
        ("  id: week-dates", "\t- ID: `Week-Dates`"),
        ("src/dates.py", ".\\src\\dates.py"),
        ("pytest hidden/", "`pytest hidden/`"),
        ("0.50", "$0.5"),
        (", tests/test_b", "\n  Test: tests/test_b"),
    ],
)
def test_however_it_is_typed_it_gives_the_same_task(clean, typed):
    assert parse_tasks(FULL.replace(clean, typed)) == [EXPECTED]


def test_boxes_in_code_and_comments_and_links_are_no_tasks():
    text = (
        "```\n- [ ] a\n```\n<!--\n- [ ] b\n-->\n- [ ] c\n  ~~~\n  id: d\n  ~~~\n- [x](url)\n- [ ]"
    )
    (task,) = parse_tasks(text)
    assert (task.id, task.description) == ("c", "~~~\nid: d\n~~~")


def test_a_nested_box_is_a_task_with_its_own_lines():
    outer, inner = parse_tasks("- [ ] Outer\n  - [ ] Inner\n    inside\n  outside")
    assert (outer.description, inner.description) == ("outside", "inside")


def test_a_task_keeps_its_identity_when_the_list_is_reordered():
    lines = [f"- [ ] {'long ' * 10}{end}" for end in "ab"] + ["- [ ] 日付", "- [ ] Café!"]
    forward, backward = parse_tasks("\n".join(lines)), parse_tasks("\n".join(reversed(lines)))
    assert forward == backward[::-1]
    assert len({task.id for task in forward}) == len({task.fingerprint for task in forward}) == 4
    assert forward[-1].id == "cafe"


def test_a_task_listed_twice_counts_once_even_if_it_was_ticked_before():
    assert ids("- [x] a\n- [ ] a\n- [ ] a") == ["a"]


def test_a_task_comes_after_those_it_waits_for_and_otherwise_in_order():
    assert ids("- [ ] a\n  after: c\n- [ ] b\n- [ ] c\n- [ ] d") == ["b", "c", "a", "d"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n- [ ] a\n  after: z", "line 2: `after:` names 'z'"),
        ("- [ ] a\n  after: b\n- [ ] b\n  after: a", "line 1: tasks wait for each other: a, b, a"),
        ("- [ ] a\n  id: x\n- [ ] b\n  id: X", "line 3: the id 'x' is taken by the task on line 1"),
        ("- [ ] a\n  id: ../main", "can't be an id"),
        ("- [ ] a\n  id: x\n  id: y", "`id:` twice"),
        ("- [ ] a\n  budget: 0,50", "must be in dollars, such as 0.50"),
        ("- [ ] a\n  test: 'a b", "quotation mark"),
    ],
)
def test_a_fault_is_named_with_its_line(text, message):
    with pytest.raises(InvalidArgumentError) as raised:
        parse_tasks(text)
    assert message in str(raised.value)


def test_too_many_tasks_are_refused():
    with pytest.raises(LimitExceededError, match="201 open tasks"):
        parse_tasks("\n".join(f"- [ ] task {number}" for number in range(201)))


pieces = st.sampled_from(
    ["- [ ] ", "- [x] ", "\n", "\n  ", "id: ", "after: ", "```", "<!--", "a", "b"]
)


@given(st.lists(pieces | st.text(max_size=3), max_size=30).map("".join))
def test_any_text_gives_distinct_tasks_or_names_a_line(text):
    try:
        found = ids(text)
    except FerrumError as error:
        sound = str(error).startswith("TASKS.md, line")
    else:
        sound = all(found) and len(set(found)) == len(found)
    assert sound


@pytest.mark.parametrize("lines", ["check: false", "  checks: false", "  Check: false"])
def test_a_check_isnt_lost_to_a_slip(lines):
    (task,) = parse_tasks(f"- [ ] Work\n{lines}\n\ncheck: a paragraph of its own")
    assert (task.check, task.text) == ("false", "Work")


def test_a_long_number_that_is_no_budget_is_refused_at_once():
    with limited(), pytest.raises(InvalidArgumentError, match="must be in dollars"):
        parse_tasks(f"- [ ] a\n  budget: {'1' * 100_000}!")
