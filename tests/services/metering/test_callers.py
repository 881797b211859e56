import pytest

from ferrum.api.agent.v1.exercise_pb2 import Exercise
from ferrum.api.metering.v1 import metering_pb2 as pb
from ferrum.client import InvalidArgumentError, PermissionDeniedError
from ferrum.client.context import OPERATOR, USE
from ferrum.services.agent.scratch import scratch_repository
from tests.support import git, make_repository

CALL = {"provider": "anthropic", "model": "claude-sonnet-4-6", "output_tokens": 1000}


async def test_a_caller_may_only_set_and_lower_its_own_runs_budget(caller, operator):
    run = caller(run_id="r")
    await run.set_budget(labels={"run": "r"}, limit="2")
    await run.set_budget(labels={"run": "r"}, limit="1")
    for refused in (
        run.set_budget(labels={"run": "r"}, limit="1.01"),
        run.set_budget(labels={"run": "other"}, limit="1"),
        run.set_budget(labels={"project": "p"}, limit="1"),
        caller().set_budget(limit="1"),
        run.remove_budget(labels={"run": "r"}),
        run.set_price(price={"provider": "p", "model": "m", "rates": {"input": "0"}}),
        run.remove_price(provider="p", model="m"),
        run.reprice(),
    ):
        with pytest.raises(PermissionDeniedError, match="operator"):
            await refused
    assert (await operator.set_budget(labels={"run": "r"}, limit="3")).budget.left == "3"


async def test_a_token_that_claims_a_run_binds_only_itself(caller):
    await caller(principal="token:a", run_id="r").set_budget(labels={"run": "r"}, limit="0")
    assert not (await caller(principal="token:b", run_id="r").reserve(**CALL)).reservation_id


async def test_a_token_sees_and_settles_only_what_is_its_own(caller, operator):
    a, b = caller(principal="token:a"), caller(principal="token:b")
    await operator.set_budget(labels={"token": "A"}, limit="1")
    await operator.set_budget(limit="5")
    held = {"reservation_id": (await a.reserve(**CALL)).reservation_id}
    for refused in (
        b.record_usage(**CALL, **held),
        b.renew_reservation(**held),
        b.release_reservation(**held),
        b.report_usage(only={"token": "a"}),
    ):
        with pytest.raises(PermissionDeniedError):
            await refused
    await a.record_usage(**CALL, **held)

    admin = caller(principal="token:b", scopes=frozenset({USE, OPERATOR}))
    for client, calls, budgets in ((a, 1, 1), (b, 0, 0), (admin, 1, 2), (caller(), 1, 2)):
        assert (await client.report_usage()).total.calls == calls
        assert len((await client.list_usage()).rows) == calls
        assert len((await client.list_budgets()).budgets) == budgets


async def test_a_caller_can_ask_which_budgets_bind_it(caller, operator):
    binding = [{}, {"run": "r"}, {"run": "r", "task": "t"}, {"project": "."}, {"token": "a"}]
    others = [{"run": "s"}, {"run": "r", "task": "u"}, {"agent": "x"}, {"token": "b"}]
    for limit, labels in enumerate(binding + others):
        await operator.set_budget(labels=labels, limit=str(limit))
    a = caller(principal="token:a", run_id="r")
    found = (await a.list_budgets(binding={"task": "t"})).budgets
    assert sorted(int(budget.limit) for budget in found) == list(range(len(binding)))
    with pytest.raises(PermissionDeniedError):
        await a.list_budgets(binding={"token": "b"})


async def test_budgets_come_in_pages(operator):
    for name in "abc":
        await operator.set_budget(labels={"agent": name}, limit="1")
    first = await operator.list_budgets(limit=2)
    last = await operator.list_budgets(limit=2, page_token=first.next_page_token)
    assert [budget.labels.agent for budget in (*first.budgets, *last.budgets)] == ["c", "b", "a"]
    assert not last.next_page_token


async def test_a_budget_that_means_nothing_is_refused(operator):
    for limit in ("-1", "1e3", "NaN", "inf", ".", "1,5", "٣", "0.0000000000001", "9" * 16):
        with pytest.raises(InvalidArgumentError, match="`limit` is"):
            await operator.set_budget(limit=limit)
    with pytest.raises(InvalidArgumentError, match="whole number"):
        await operator.set_budget(limit="1.5", unit=pb.UNIT_TOKENS)
    with pytest.raises(InvalidArgumentError, match="needs its run"):
        await operator.set_budget(labels={"task": "t"}, limit="1")


async def test_the_project_follows_its_repository(caller, tmp_path):
    async def project(*roots, **context):
        await caller(roots=roots, **context).record_usage(provider="local", model="m")
        return (await caller().list_usage(limit=1)).rows[0].labels.project

    base = tmp_path.resolve()
    shop = make_repository(base / "shop", {"src/a.py": "1"})
    git(base, "clone", "--quiet", "shop", "clone-7")
    assert await project(base / "clone-7", origin=shop) == "shop"
    assert await project(shop) == await project(shop / "src") == "shop"
    shop.rename(base / "moved")
    assert await project(base / "moved" / "src") == await project(base / "moved") == "shop"

    namesake = make_repository(base / "other" / "shop", {"b.py": "2"})
    assert (await project(namesake)).startswith("shop-")
    assert await project() == await project(namesake, base / "moved") == ""
    (base / "broken").mkdir()
    (base / "broken" / ".git").write_text("nonsense")
    assert await project(base / "broken") == "broken"


async def test_what_stands_in_for_a_repository_is_charged_to_it(caller, context, workspace, home):
    async def project(**context):
        await caller(**context).record_usage(provider="local", model="m")
        return (await caller().list_usage(limit=1)).rows[0].labels.project

    make_repository(workspace, {"a.py": "1"})
    git(workspace, "clone", "--quiet", ".", copy := home / "parcels" / "3fa9c1")
    assert await project(roots=(copy,)) == ""
    assert await project(roots=(copy,), stands_for=workspace.parent / "far" / "shop") == "shop"
    assert await project() == "shop"
    exercise = Exercise(id="e", files={"b.py": "2"})
    async with scratch_repository(exercise, [], context, home / "exercise") as scratch:
        assert await project(**vars(scratch.context)) == "shop"
