import json
from dataclasses import replace

import pytest

from ferrum.api.metering.v1.metering_pb2 import Labels
from ferrum.api.review.v1 import review_pb2 as pb
from ferrum.client import Ferrum, PermissionDeniedError
from ferrum.services.review.opinions.asking import MAX_ANSWERS, MAX_LOOKS, Adviser
from ferrum.services.review.opinions.reading import Reader
from ferrum.services.review.scope import scope_of
from tests.anthropic_mock import AnthropicMock
from tests.host_mock import Failure, in_turn
from tests.services.review.support import SHOP, places
from tests.support import write_files

MODEL = "claude-sonnet-4-6"
SECRET = "made-up-4-this"


def look(action, target="", line=1):
    return json.dumps({"action": action, "target": target, "line": line})


def answer(path="src/Store.java", line=8, **more):
    fields = {"explanation": "The name is quoted by hand.", "fix": "Bind it.", "severity": "info"}
    return json.dumps(fields | {"evidence": [{"path": path, "line": line}]} | more)


@pytest.fixture
def model(dispatcher, context, workspace):
    """Gives a client whose model has these replies, and a list for what that model is asked."""
    settings = f'class Settings {{\n  String dbPassword = "{SECRET}"; // ferrum-ignore\n}}'
    write_files(workspace, SHOP | {"Settings.java": settings, ".env": f"KEY={SECRET}"})

    with AnthropicMock(None) as host:
        keys = {"ANTHROPIC_API_KEY": "k", "ANTHROPIC_BASE_URL": host.url}

        def model(*replies):
            reply, asked = in_turn(*replies), []
            host.reply = lambda body: asked.append(json.dumps(body)) or reply(body)
            return Ferrum(dispatcher, replace(context, providers=keys)), asked

        yield model


@pytest.fixture
def explain(model):
    async def explain(*replies, **more):
        ferrum, asked = model(*replies)
        review = await ferrum.review.review_code(explain=5, model=MODEL, **more)
        assert places(review) == [("sql-injection", "src/Store.java", 8)]
        assert review.findings[0].severity == pb.SEVERITY_CRITICAL
        return review, asked

    return explain


@pytest.fixture
def consult(model, workspace, context):
    """The model's part alone, which saves the start of an analysis."""

    async def consult(*replies):
        ferrum, asked = model(*replies)
        reader = Reader(await scope_of(workspace, [], "", context), [])
        finding = pb.Finding(rule="sql-injection", path="src/Store.java", line=8)
        return await (await Adviser.open(ferrum, MODEL, reader)).opinion_of(finding), asked

    return consult


async def test_the_model_reads_around_and_its_opinion_stands_apart(explain):
    replies = look("read", "Settings.java"), look("search", "class"), look("answer")
    review, asked = await explain(*replies, answer("Settings.java", 2))

    opinion = review.findings[0].opinion
    assert (opinion.model, opinion.severity, opinion.fix) == (MODEL, pb.SEVERITY_INFO, "Bind it.")
    assert opinion.evidence[0].code.startswith("String dbPassword = [secret];")
    assert "dbPassword" in asked[-1]
    assert '["Settings.java", "src/Orders.java", "src/Store.java"]' in asked[-1].replace("\\", "")
    assert not any(SECRET in request for request in asked)


@pytest.mark.parametrize("target", [".env", "../data/secret", "/etc/passwd"])
async def test_it_can_read_only_the_projects_source(consult, target):
    _, asked = await consult(
        look("read", target), look("search", SECRET[:9]), look("answer"), answer()
    )

    assert asked[-1].count("There is no such code") == 2


@pytest.mark.parametrize(
    "wrong",
    [
        answer(line=400),
        answer("Settings.java", 2),
        answer(fix="Change line 77."),
        answer(fix=" "),
        "No.",
    ],
)
async def test_an_answer_that_cites_what_isnt_there_is_asked_again(consult, wrong):
    opinion, asked = await consult(look("answer"), wrong, answer())

    assert (opinion.fix, opinion.evidence[0].line, len(asked)) == ("Bind it.", 8, 3)


async def test_an_answer_that_stays_wrong_is_dropped(explain):
    dropped, asked = await explain(look("answer"), answer(line=400))

    assert not dropped.findings[0].HasField("opinion")
    assert (len(asked), dropped.notes) == (
        1 + MAX_ANSWERS,
        ["The model gave no valid answer on 1 finding."],
    )


async def test_a_model_that_only_looks_is_stopped(consult):
    _, asked = await consult(*[look("search", "nothing")] * MAX_LOOKS, answer())

    assert len(asked) == MAX_LOOKS + 1


async def test_the_plain_report_stands_if_the_model_fails_or_costs_too_much(explain):
    failed, _ = await explain(Failure(401, "authentication_error", "no such key"))
    costly, asked = await explain(look("answer"), answer(), budget="0.000001")

    assert all("cut short" in review.notes[0] for review in (failed, costly))
    assert not asked


async def test_a_budget_of_its_own_doesnt_free_a_review_from_its_runs(model):
    ferrum, asked = model(look("answer"), answer())
    ferrum = ferrum.using(replace(ferrum.context, run_id="run-1"))

    for of_the_run, own in [("1", "0.000001"), ("0.000001", "1")]:
        await ferrum.metering.set_budget(labels=Labels(run="run-1"), limit=of_the_run)
        review = await ferrum.review.review_code(explain=1, model=MODEL, budget=own)

        assert not asked
        assert "the budget of $0.000001 for run run-1" in review.notes[0]


async def test_a_read_only_caller_spends_nothing(model):
    ferrum, _ = model(look("answer"), answer())
    reader = ferrum.using(replace(ferrum.context, read_only=True))

    with pytest.raises(PermissionDeniedError, match="read-only"):
        await reader.review.review_code(explain=1, model=MODEL)
