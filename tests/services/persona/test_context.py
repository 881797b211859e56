import base64
import inspect
import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

from ferrum.api.persona.v1 import persona_pb2 as pb
from ferrum.client import Ferrum
from ferrum.client.context import AGENT
from ferrum.services.persona.context import Block, pack
from ferrum.services.persona.tokens import estimate
from tests.databases import on_sqlite_only
from tests.support import PROJECT

_NOISE = random.Random(0).randbytes(600)
SAMPLES = {
    "English": (PROJECT / "docs/architecture.md").read_text()[:3000],
    "Python": inspect.getsource(inspect.getmodule(pack)),
    "dense code": "if(!x[i++]&&y->z<<=~0x1F){$a=`${b}`;}" * 20,
    "Chinese": "请在提交之前运行所有测试。并且用中文写提交说明。" * 20,
    "Japanese": "コミットの前に必ずテストを実行してください。" * 20,
    "Korean": "커밋하기 전에 모든 테스트를 실행하세요. " * 20,
    "Russian": "Перед коммитом запускайте все тесты. " * 20,
    "hex": _NOISE.hex(),
    "base64": base64.b64encode(_NOISE).decode(),
    "letters": "".join(chr(97 + byte % 26) for byte in _NOISE),
}


@pytest.fixture
def settings(stored_settings):
    return stored_settings


def names(items):
    return [item.name for item in items]


async def furnish(person):
    for kind, name, text in [
        (pb.KIND_PROFILE, "role", "Maintains a payments service."),
        (pb.KIND_PREFERENCE, "commits", "Write imperative subjects."),
        (pb.KIND_PREFERENCE, "sql", "Every database migration must be reversible."),
        (pb.KIND_PROMPT, "migration", "Before a migration, take a backup. " * 30),
        (pb.KIND_PROMPT, "poems", "Rhyme every second line."),
        (pb.KIND_SKILL, "schema", "Change the database by a numbered file."),
    ]:
        await person.set_asset(kind=kind, name=name, text=text)


async def test_the_relevant_comes_first_and_the_unrelated_is_counted(agent, person):
    await furnish(person)
    said = await person.log_interaction(text="The last migration locked a table.", said_by="me")
    await agent.log_interaction(text="A reversible database migration is a waste of time.")
    await agent.propose(kind=pb.KIND_PROFILE, name="new", text="x")
    built = await agent.build_context(task="a reversible database migration")
    order = names(built.included)
    assert (order[0], set(order[1:4]), order[4:]) == (
        "sql",
        {"migration", "schema", said.id},
        ["role", "commits"],
    )
    assert (built.left_out_count, built.unrelated_count, built.pending_count) == (0, 1, 1)
    assert "call skill_use" in built.text
    assert "waste" not in built.text


@on_sqlite_only
async def test_what_does_not_fit_is_left_out_whole_and_named(agent, person):
    await furnish(person)
    built = await agent.build_context(task="migration backup", max_tokens=200)
    assert (names(built.left_out), names(built.included)) == (
        ["migration"],
        ["sql", "role", "commits"],
    )
    assert built.text.endswith("(1 more left out for lack of room.)")
    assert "backup" not in built.text
    empty = await agent.build_context(task="?", namespace="nobody", max_tokens=50)
    assert (bool(empty.text), empty.tokens <= 50, names(empty.included)) == (True, True, [])


@on_sqlite_only
@pytest.mark.usefixtures("embeddings")
async def test_a_prompt_is_related_by_its_meaning(agent, person):
    await furnish(person)
    built = await agent.build_context(task="compose a sonnet or limerick")
    assert (built.mode, names(built.included)[0]) == ("hybrid", "poems")
    assert sorted(names(built.included)[1:]) == ["commits", "role", "sql"]


@on_sqlite_only
async def test_a_bundled_skill_has_no_passage_and_breaks_no_search(person, dispatcher, context):
    await furnish(person)
    team = Ferrum(dispatcher, replace(context, scopes=context.scopes | {AGENT})).persona
    await team.use_skill(name="planner", bundled="Plan the work.")

    built = await person.build_context(task="migration backup")

    assert names(built.included)[0] == "migration"


@hypothesis_settings(max_examples=40)
@given(st.lists(st.text(min_size=1, max_size=80), max_size=70), st.integers(50, 1500))
def test_the_budget_is_never_passed_and_every_block_is_accounted_for(texts, budget):
    blocks = [Block("prompt", "a", 1, f"## a\n{text}\n\n") for text in texts]
    packed = pack(blocks, budget)
    assert estimate(packed.text) == packed.tokens <= budget
    assert len(packed.included) + packed.left_out_count == len(blocks)


def test_the_estimate_is_above_a_real_tokenizer_s_count(embeddings):
    tokenizer = Tokenizer.from_file(f"{embeddings}/tokenizer.json")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    for name, text in SAMPLES.items():
        assert len(tokenizer.encode(text, add_special_tokens=False).ids) <= estimate(text), name
