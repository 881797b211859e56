"""Which lessons a task gets, how they earn their place, and what a person can do about them."""

import asyncio
import re
import shutil
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrum.api.learning.v1 import lessons_pb2 as pb
from ferrum.client import (
    CallContext,
    Ferrum,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    to_json,
)
from ferrum.client.context import OPERATOR, USE
from ferrum.core.settings import Settings
from ferrum.host.host import Host
from ferrum.services.learning.lessons.wording import escaped, unescaped
from tests.services.learning.episodes import (
    dream,
    lessons,
    log_broken_convention,
    log_wrong_command,
)
from tests.support import make_repository

on_both_databases = pytest.mark.usefixtures("stored_settings")


@pytest.fixture
def settings(request):
    if "stored_settings" in request.fixturenames:
        return request.getfixturevalue("stored_settings")
    return request.getfixturevalue("settings")


@pytest.fixture
def ferrum(dispatcher, context):
    return Ferrum(dispatcher, replace(context, scopes=frozenset({USE, OPERATOR})))


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Lessons belong to a folder, so those of `dreamt` hold only in this one. It stays empty."""
    return tmp_path_factory.mktemp("workspace").resolve()


@pytest.fixture(scope="module")
async def dreamt(tmp_path_factory, workspace):
    """A data folder in which the three lessons have been learned."""
    home = tmp_path_factory.mktemp("dreamt").resolve()
    environ = {
        "HOME": str(home),
        "FERRUM_HOME": str(home / "data"),
        "FERRUM_EMBEDDING_MODEL": "none",
    }
    async with aclosing(Host(Settings.load(environ), environ)) as host:
        await learn(Ferrum(host, CallContext.local([workspace], environ)))
    return home / "data"


@pytest.fixture
async def journal(ferrum, settings, dreamt):
    if settings.database_url:
        await learn(ferrum)
    else:
        shutil.copytree(dreamt, settings.home, dirs_exist_ok=True)
    return Path((await ferrum.learning.list_lessons()).journal)


async def learn(ferrum):
    """L1 is about shop/orders.py, L2 about mail/post.py, and L3 about a command."""
    for name in ("refund", "cancel"):
        await log_broken_convention(ferrum, name, domain="orders")
    await dream(ferrum)
    for name in ("stamp", "weigh"):
        await log_broken_convention(ferrum, name, "mail/post.py", "tests/test_mail.py::test_parcel")
    await dream(ferrum)
    for task in ("Fix the cart", "Add coupons"):
        await log_wrong_command(ferrum, task)
    await dream(ferrum)


async def recalled(ferrum, task, **request):
    return [one.id for one in (await ferrum.learning.recall_lessons(task=task, **request)).lessons]


async def states(ferrum):
    return [to_json(lesson)["state"] for lesson in await lessons(ferrum)]


async def outcomes(ferrum, ids, *solved):
    for one in solved:
        await ferrum.learning.record_outcome(lessons=ids, solved=one)


async def decide(ferrum, id, decision):
    wanted = pb.Decision.Value(f"DECISION_{decision.upper()}")
    return to_json((await ferrum.learning.decide_lesson(id=id, decision=wanted)).lesson)["state"]


async def test_a_task_gets_only_the_lessons_that_fit(ferrum, journal):
    assert await recalled(ferrum, "Add `total` to shop/orders.py") == ["L1", "L3"]
    assert await recalled(ferrum, "Add totals", domain="Orders", rules_only=True) == ["L1"]
    assert await recalled(ferrum, "Track it", paths=["mail/post.py"], limit=1) == ["L2"]
    assert await recalled(ferrum, "Fix the colour of the footer", rules_only=True) == []
    assert await recalled(ferrum, "Add totals", domain="orders", irrelevant=True) == ["L2"]
    assert await recalled(ferrum, "Anything", ids=["L2"]) == ["L2"]
    assert await recalled(ferrum, "Add `total` to shop/orders.py", namespace="other") == []


@on_both_databases
async def test_outcomes_promote_and_retire(ferrum, journal):
    await outcomes(ferrum, ["L2"], False, False)
    await outcomes(ferrum, ["L1"], True, True)
    assert await states(ferrum) == ["trial"] * 3
    await outcomes(ferrum, ["L2"], False)
    await outcomes(ferrum, ["L1"], True)
    assert await states(ferrum) == ["active", "retired", "trial"]
    assert "L2" not in await recalled(ferrum, "Track it", paths=["mail/post.py"])
    remembered = (await ferrum.memory.list_memories(kind="lesson")).memories
    assert sorted(one.text.partition(":")[0] for one in remembered) == [
        "Lesson L1",
        "Lesson L3, on trial",
    ]
    await log_broken_convention(ferrum, "seal", "mail/post.py", "tests/test_mail.py::test_parcel")
    assert not (await dream(ferrum)).added


async def test_a_lesson_is_judged_by_how_tasks_go_without_it(ferrum, journal):
    await outcomes(ferrum, [], *[False] * 8)
    await outcomes(ferrum, ["L1"], False, False, False, False)
    assert (await states(ferrum))[0] == "trial"
    await outcomes(ferrum, [], *[True] * 40)
    await outcomes(ferrum, ["L2"], False, True, False, True, True)
    assert (await states(ferrum))[1] == "trial"


async def test_a_promotion_is_called_one_even_if_a_failure_brings_it(ferrum, journal):
    await outcomes(ferrum, [], True, True, True)
    await outcomes(ferrum, ["L1"], False, True, True, True)
    await outcomes(ferrum, [], False, False, False)
    await outcomes(ferrum, ["L1"], False)

    last = (await ferrum.learning.explain_lesson(id="L1")).history[-1]
    assert (last.state, last.reason.partition(":")[0]) == (pb.LESSON_STATE_ACTIVE, "promoted")


@pytest.mark.long
@on_both_databases
async def test_outcomes_that_come_together_or_twice_count_once_each(ferrum, journal):
    calls = (
        ferrum.learning.record_outcome(lessons=["L1", "l1"], solved=True, request_id=str(n // 2))
        for n in range(12)
    )
    await asyncio.gather(*calls)
    with pytest.raises(NotFoundError, match="no lesson 'L9'"):
        await outcomes(ferrum, ["L1", "L9"], True)
    assert (await lessons(ferrum))[0].helpful == 6


@pytest.mark.long
@on_both_databases
async def test_a_persons_decision_stands_until_it_is_rolled_back(ferrum, journal):
    assert await decide(ferrum, "L1", "approve") == "active"
    await outcomes(ferrum, ["L1", "L2"], False, False, False)
    assert await states(ferrum) == ["active", "retired", "trial"]
    assert await decide(ferrum, "L2", "rollback") == "trial"
    await outcomes(ferrum, ["L2"], False)
    assert (await states(ferrum))[1] == "trial"
    assert [await decide(ferrum, "L1", "rollback") for _ in range(2)] == ["trial", "retired"]
    history = (await ferrum.learning.explain_lesson(id="L1")).history
    assert [change.undone for change in history] == [False, True, False]


async def test_only_a_person_decides(dispatcher, context, journal):
    with pytest.raises(PermissionDeniedError):
        await decide(Ferrum(dispatcher, context), "L1", "approve")


async def test_a_forgotten_lesson_is_nowhere_and_its_id_is_not_reused(ferrum, journal):
    await decide(ferrum, "L3", "forget")
    assert "**L3**" not in journal.read_text()
    assert len((await ferrum.memory.list_memories(kind="lesson")).memories) == 2
    assert [lesson.id for lesson in (await dream(ferrum)).added] == ["L4"]


async def test_saving_an_old_copy_undoes_no_forgetting_nor_any_other_decision(ferrum, journal):
    opened = journal.read_text()
    await decide(ferrum, "L1", "approve")
    await decide(ferrum, "L3", "forget")
    journal.write_text(f"{opened}\nMy note\n")
    states = {one.id: one.state for one in await lessons(ferrum)}
    assert states == {"L1": pb.LESSON_STATE_ACTIVE, "L2": pb.LESSON_STATE_TRIAL}
    assert journal.read_text().endswith("## Your notes\n\nMy note\n")


async def test_headings_may_have_no_break_spaces(ferrum, journal):
    await decide(ferrum, "L3", "retire")
    written = journal.read_text()
    journal.write_text(re.sub("(?m)^#.*", lambda line: line[0].replace(" ", "\xa0"), written))
    await lessons(ferrum)
    assert journal.read_text() == written


async def test_a_forgotten_lesson_leaves_no_text_in_the_databases_files(ferrum, journal, settings):
    def holds_it():
        return any(text in file.read_bytes() for file in settings.home.glob("db/learning*"))

    text = (await lessons(ferrum))[2].text.encode()
    assert holds_it()
    await decide(ferrum, "L3", "forget")
    assert not holds_it()


async def test_pages_and_the_export(ferrum, journal):
    first = await ferrum.learning.list_lessons(limit=2)
    assert [one.id for one in await lessons(ferrum, page_token=first.next_page_token)] == ["L3"]
    with pytest.raises(InvalidArgumentError, match="page token"):
        await lessons(ferrum, page_token="x")
    assert not (await ferrum.learning.export_lessons()).markdown
    await decide(ferrum, "L1", "approve")
    exported = await ferrum.learning.export_lessons()
    assert (exported.lessons, "- In `shop/orders.py`: " in exported.markdown) == (1, True)


async def test_lessons_follow_a_repository_that_is_made_and_moved(ferrum, tmp_path):
    def working_in(folder):
        return ferrum.using(replace(ferrum.context, roots=(folder,)))

    (folder := tmp_path.resolve() / "shop").mkdir()
    for task in ("Fix the cart", "Add coupons"):
        await log_wrong_command(working_in(folder), task)
    await dream(working_in(folder))

    make_repository(folder, {"a": "a"})
    assert len(await lessons(working_in(folder))) == 1
    assert len(await lessons(working_in(folder.rename(folder.with_name("moved"))))) == 1


async def test_a_namespace_that_memory_refuses_holds_no_lessons(ferrum):
    with pytest.raises(InvalidArgumentError, match="a space at one end"):
        await lessons(ferrum, namespace="team ")


def edited(text):
    entries = {id: re.search(rf"- \*\*{id}\*\*.*\n.*\n", text)[0] for id in ("L1", "L2", "L3")}
    return (
        text.replace(entries["L1"], "* l1: Raise ShopError,\n  café or not.\n")
        .replace(entries["L2"], "")
        .replace(entries["L3"], "")
        .replace(
            "## Active\n", f"Ask about L2.\n\n## ACTIVE\n{entries['L3']}1. Use <T> sparingly.\n"
        )
    ) + "\nMy own words.\n"


@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("cp1252"),
    ],
)
async def test_a_persons_edits_are_respected(ferrum, journal, saved):
    journal.write_bytes(saved(edited(journal.read_text())))
    await log_broken_convention(ferrum, "pay")
    await dream(ferrum)
    found = await lessons(ferrum)
    assert await states(ferrum) == ["trial", "retired", "active", "active"]
    assert (found[0].text, found[0].author) == ("Raise ShopError, café or not.", "person")
    assert (found[3].text, found[2].author) == ("Use <T> sparingly.", "")
    assert journal.read_text().endswith("## Your notes\n\nMy own words.\n\nAsk about L2.\n")
    assert "L4" in await recalled(ferrum, "Fix the colour of the footer")
    await decide(ferrum, "L1", "rollback")
    assert (await lessons(ferrum))[0].text.startswith("Earlier changes broke")


@pytest.mark.parametrize("heading", ["## {} lessons (mine)", "## Something else"])
async def test_a_reworded_heading_changes_no_state(ferrum, journal, heading):
    await decide(ferrum, "L1", "approve")
    await decide(ferrum, "L2", "retire")
    before, text = await states(ferrum), journal.read_text()
    for title in ("Active", "Retired"):
        text = text.replace(f"## {title}", heading.format(title))
    journal.write_text(text)
    assert await states(ferrum) == before


async def test_a_persons_own_bullets_are_whole_lessons_that_every_task_gets(ferrum, journal):
    own = ["L1 caches are small\n  - and quick", *(f"Keep rule {letter}" for letter in "bcde")]
    bullets = "".join(f"\n- {text}" for text in own)
    journal.write_text(journal.read_text().replace("## Active", f"## Active\n{bullets}"))
    given = (await ferrum.learning.recall_lessons(task="Speed up the parser")).lessons
    assert {one.text for one in given} >= {"L1 caches are small - and quick", *own[1:]}
    assert "L1" not in {one.id for one in given}


async def test_saving_an_old_copy_undoes_nothing_that_came_since(ferrum, journal):
    old = journal.read_text()
    await decide(ferrum, "L2", "approve")
    for task in ("One", "Two"):
        await log_wrong_command(ferrum, task, "Error: no database", "DB=x pytest")
    await dream(ferrum)
    for _ in range(2):
        journal.write_text(old.replace("## Active\n", "## Active\n- Use tabs.\n"))
        assert await states(ferrum) == ["trial", "active", "trial", "trial", "active"]


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_text("Oops")])
async def test_a_journal_that_is_lost_retires_nothing_and_comes_back(ferrum, journal, damage):
    journal.write_text(journal.read_text() + "My own words.\n")
    await lessons(ferrum)
    damage(journal)
    assert await states(ferrum) == ["trial"] * 3
    assert "**L3**" in journal.read_text()
    assert "My own words." in journal.read_text()


async def test_a_note_in_an_old_copy_is_added_to_the_notes_that_came_since(ferrum, journal):
    async def notes_after(text):
        journal.write_text(text)
        await lessons(ferrum)
        return journal.read_text().partition("## Your notes")[2].split()

    await notes_after(journal.read_text() + "One\n\nTwo\n")
    old = journal.read_text()
    assert await notes_after(old + "Three\n") == ["One", "Two", "Three"]
    assert await notes_after(old.replace("\nTwo\n", "\nFour\n")) == ["One", "Four", "Three"]


async def test_code_among_the_lessons_is_kept_as_it_was_written(ferrum, journal):
    for name in ("ci", "cd"):
        code = f"```yaml\n# Retired hosts\n{name}:\n  hosts:\n\n  - old\n```"
        code += f"\n\nRun:\n\n    make {name}"
        journal.write_text(journal.read_text().replace("## On trial\n", f"## On trial\n{code}\n"))
        assert await states(ferrum) == ["trial"] * 3
        assert journal.read_text().endswith(f"\n\n{code}\n")


async def test_a_new_bullet_is_not_taken_for_the_lesson_that_it_looks_like(ferrum, journal):
    first = (await lessons(ferrum))[0].text
    bullets = "- **L1** Use tabs.\n- L7 proxies drop the header.\n"
    journal.write_text(journal.read_text().replace("## Active\n", f"## Active\n{bullets}"))
    texts = [one.text for one in await lessons(ferrum)]
    assert (texts[0], *texts[3:]) == (first, "Use tabs.", "L7 proxies drop the header.")


async def test_a_journal_that_cannot_be_read_is_not_overwritten(ferrum, journal):
    journal.write_bytes(b"\0\1\2")
    with pytest.raises(InvalidArgumentError, match=r"DREAMS\.md is a binary file"):
        await lessons(ferrum)
    assert journal.read_bytes() == b"\0\1\2"


@given(st.text("`\\<[a ", max_size=12))
def test_escaping_loses_nothing(text):
    assert unescaped(escaped(text)) == text
