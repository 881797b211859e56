"""A run dreams when it has finished, and the next one gets its lessons."""

import json
from dataclasses import replace

import pytest

from ferrum.api.agent.v1.agent_pb2 import DREAMING_FULL
from ferrum.api.evals.v1.evals_pb2 import Selection
from tests.openai_mock import OpenAiMock
from tests.services.agent.samples import FIX, MEND, QUICK, WRONG_FIX, statuses
from tests.support import write_files

RULE = "Leave `double` in calc.py as it is: test_double needs it."


async def test_a_lesson_goes_from_one_run_to_the_next(
    workspace, project, ferrum, model, work, command
):
    project(QUICK)
    model.writes(f"{FIX}\n\n\ndef double(a):\n    return a", "def double(a):\n    return a + a")
    model.replies.append(json.dumps({"point": "The double.", "lesson": RULE}))
    first = await work(dream=DREAMING_FULL)
    assert (statuses(first), first.tasks[0].attempts) == (["verified"], 2)
    assert "Lessons: 1 new" in " ".join(first.notes)

    write_files(workspace, {"TASKS.md": "- [ ] Mend calc.py\n  test: tests/test_add.py\n"})
    second = await command(f"grep -q 'test_double needs it' && {MEND}", attempts=1)
    (lesson,) = (await ferrum.learning.list_lessons()).lessons
    assert (statuses(second), second.tasks[0].lessons) == (["verified"], [lesson.id])
    assert lesson.helpful == 1
    (row,) = (await ferrum.evals.query_performance(only=Selection(lesson=lesson.id))).rows
    assert row.run == second.id == (await ferrum.agent.get_run(run_id="latest")).run.id
    report = await ferrum.agent.get_report(run_id=second.id)
    assert f"Lessons given: {lesson.id}" in report.markdown


@pytest.mark.long
async def test_a_small_model_is_asked_anew_within_an_attempt(project, ferrum, model, work):
    project(QUICK)
    model.writes(WRONG_FIX, WRONG_FIX, "def add(a, b):\n    return b + a")
    with OpenAiMock(model.answer) as ollama:
        client = ferrum.using(replace(ferrum.context, providers={"OLLAMA_HOST": ollama.url}))
        run = await work(client, model="ollama/small")
    assert (statuses(run), run.tasks[0].attempts) == (["verified"], 1)
    fix, afresh, diagnosis = model.prompts
    assert ["a - b" in prompt for prompt in model.prompts] == [True, False, True]
    assert ("from scratch" in afresh, "two sentences" in diagnosis) == (True, True)
    assert "a * b" not in fix + afresh + diagnosis


@pytest.mark.long
async def test_a_small_model_that_breaks_another_test_is_shown_only_that(
    project, ferrum, model, work
):
    project(QUICK)
    model.writes(f"{FIX}\n\ndef double(a):\n    return a", "def double(a):\n    return a + a")
    with OpenAiMock(model.answer) as ollama:
        client = ferrum.using(replace(ferrum.context, providers={"OLLAMA_HOST": ollama.url}))
        run = await work(client, model="ollama/small")
    assert (statuses(run), run.tasks[0].attempts) == (["verified"], 2)
    assert ("double(2)" in model.prompts[1], "add(2, 3)" in model.prompts[1]) == (True, False)
