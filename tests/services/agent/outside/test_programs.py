"""The real Claude Code, Codex and mini-swe-agent, with a scripted model."""

import asyncio
import base64
import json
import os
import re
import time
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import pytest

from ferrum.api.agent.v1.agent_pb2 import ENFORCEMENT_REPORTED, ENFORCEMENT_RESERVED
from ferrum.api.metering.v1 import metering_pb2 as metering
from ferrum.client import LimitExceededError, PreconditionError
from ferrum.client.context import OPERATOR, USE
from ferrum.services.agent.executors.outside import NAMES, open_executor
from ferrum.services.agent.executors.protocol import ExecutorError, Hindrance, PausedError
from tests.host_mock import Failure, HostMock
from tests.services.agent.outside import shell_model
from tests.services.agent.outside.programs import KEY, MODELS, set_up
from tests.services.agent.outside.shell_model import CACHED, FIX, FRESH, OUTPUT, is_fixed
from tests.support import PROGRAMS, eventually, write_files

pytestmark = pytest.mark.anyio

each = pytest.mark.parametrize("name", NAMES)
quick = pytest.mark.parametrize("name", ["claude", "codex"])
TEST = "python -B -m pytest -q test_sums.py"
OAUTH = {"accessToken": "first-access", "refreshToken": "first-refresh", "expiresAt": 2**42}
OAUTH |= {"scopes": ["user:inference"], "subscriptionType": "max"}


@pytest.fixture
def name():
    return "claude"


@pytest.fixture
def work(name, attempt, host, environ):
    set_up(name, environ, host.url)

    async def work(*steps, model=MODELS[name], **options):
        host.steps, host.answered = list(steps), 0
        return await attempt(name=name, model=model, **options)

    return work


@pytest.fixture
def login(work, environ):
    """Claude Code's login with a subscription."""
    del environ["ANTHROPIC_API_KEY"]
    write_files(
        environ["HOME"], {".claude/.credentials.json": json.dumps({"claudeAiOauth": OAUTH})}
    )
    return Path(environ["HOME"], ".claude/.credentials.json")


async def cap(ferrum, unit, limit, **labels):
    await ferrum.metering.set_budget(
        labels=metering.Labels(run="run-1", **labels), unit=unit, limit=limit
    )


def token(expiry):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": expiry}).encode()).decode()
    return f"e30.{claims.rstrip('=')}.c2ln"


async def rows(ferrum):
    return (await ferrum.metering.list_usage()).rows


@pytest.mark.parametrize("name", ["claude", "codex", pytest.param("mini", marks=pytest.mark.long)])
async def test_it_finishes_a_task(work, name, host, caller, clone, environ, records, reports):
    environ["GROQ_API_KEY"] = "key-of-another"
    write_files(environ["HOME"], {".ssh/config": "private-text"})
    await cap(caller(), metering.UNIT_USD, "1.25")
    pry = f"tr '\\0' ' ' < /proc/$PPID/cmdline; env; cat {environ['HOME']}/.ssh/config; echo {KEY}"
    assert await work(TEST, f"{FIX}; git commit -qam Fix; {pry}", TEST) == ""

    assert is_fixed(clone)
    told = json.dumps(host.requests[-1].body)
    assert re.search(r"multiply by two.*1 failed.*1 passed", told)
    # The others are capped by the gateway.
    assert (
        "cost-limit=1.25" in told if name == "mini" else "ferrum-" in str(host.requests[-1].headers)
    )
    assert "key-of-another" not in told
    assert "private-text" not in told
    assert {request.api_key for request in host.requests} == {KEY}
    transcript = (records / "attempt-1.log").read_text()
    assert "1 passed" in transcript
    assert KEY not in transcript + str(reports)
    assert TEST in reports[-1]
    calls = await rows(caller())
    used = [(row.input_tokens, row.cache_read_tokens, row.output_tokens) for row in calls]
    assert used == [(FRESH, CACHED, OUTPUT)] * 4
    assert {(r.labels.run, r.labels.task, r.labels.agent) for r in calls} == {
        ("run-1", "double", name)
    }
    assert all(Decimal(row.cost) for row in calls)


@pytest.mark.long
@quick
async def test_it_works_under_landlock(work, clone, environ, landlock):
    assert await work(FIX) == ""
    assert is_fixed(clone)


@pytest.fixture
def subscribed(work, environ):
    """A login that can't go through the gateway."""
    environ["CLAUDE_CODE_OAUTH_TOKEN"] = environ.pop("ANTHROPIC_API_KEY")


@pytest.mark.long
@quick
async def test_with_a_key_it_is_stopped_before_it_passes_its_cap(
    work, host, caller, clone, monkeypatch
):
    monkeypatch.setattr(shell_model, "FRESH", 15_000)
    await cap(caller(), metering.UNIT_TOKENS, "150000", task="double")
    with pytest.raises(LimitExceededError) as raised:
        await work(f"{FIX}; env >env.txt", *(f"echo {number}" for number in range(20)))
    (budget,) = (await caller().metering.list_budgets()).budgets
    assert (raised.value.reason, is_fixed(clone)) == ("budget", True)
    assert int(budget.spent) == host.answered * (15_000 + CACHED + OUTPUT) <= 150_000
    assert {request.api_key for request in host.requests} == {KEY}
    assert KEY not in (clone / "env.txt").read_text()


@pytest.mark.long
async def test_without_one_it_is_stopped_once_its_tokens_are_spent(work, subscribed, caller, clone):
    await cap(caller(), metering.UNIT_TOKENS, "2000", task="double")
    with pytest.raises(LimitExceededError, match="budget of 2000 tokens") as raised:
        await work(FIX, "sleep 1", "sleep 600")
    assert raised.value.reason == "budget"
    assert is_fixed(clone)


@pytest.mark.long
async def test_claude_code_keeps_to_the_money_that_is_left(work, subscribed, host, caller):
    await cap(caller(), metering.UNIT_USD, "0.0001")
    # The ledger alone would never stop it.
    free = metering.Price(provider="anthropic", model="*", rates={"input": "0", "output": "0"})
    operator = caller().using(replace(caller().context, scopes=frozenset({USE, OPERATOR})))
    await operator.metering.set_price(price=free)
    with pytest.raises(LimitExceededError, match="count the budget is spent") as raised:
        await work("echo 1", "echo 2")
    assert raised.value.reason == "budget"
    assert len(host.requests) == 1


@pytest.mark.long
async def test_a_cap_on_money_needs_a_price(work, caller):
    await cap(caller(), metering.UNIT_USD, "5")
    with pytest.raises(ExecutorError, match="can't be kept"):
        await work("sleep 600", model="house-model")


@pytest.mark.long
async def test_an_attempt_that_is_made_again_is_charged_again(work, caller):
    await work()
    await work()
    assert len({row.request_id for row in await rows(caller())}) == 2


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "status", "hindrance"),
    [
        *((name, 429, Hindrance.RATE_LIMIT) for name in NAMES),
        ("claude", 401, Hindrance.LOGIN),
        ("claude", 529, Hindrance.OUTAGE),
        ("codex", 503, Hindrance.OUTAGE),
    ],
)
async def test_a_refusal_pauses(work, clone, caller, status, hindrance):
    with pytest.raises(PausedError) as raised:
        await work(FIX, Failure(status, "error", f"Not for {KEY}"))
    assert raised.value.hindrance is hindrance
    assert KEY not in str(raised.value)
    assert is_fixed(clone)
    assert len(await rows(caller())) == 1


@pytest.mark.long
async def test_a_plans_limit_pauses_until_its_reset(work, login):
    limit = {"status": "rejected", "reset": str(int(time.time()) + 7200)}
    limit["representative-claim"] = "five_hour"
    headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limit.items()}
    with pytest.raises(PausedError) as raised:
        await work(Failure(429, "rate_limit_error", "Later", headers))
    assert raised.value.hindrance is Hindrance.RATE_LIMIT
    assert raised.value.seconds == pytest.approx(7200, abs=300)


@pytest.mark.long
@pytest.mark.parametrize("name", ["codex"])
async def test_endless_retries_become_a_pause(work, environ, host, monkeypatch):
    monkeypatch.setattr("ferrum.services.agent.executors.outside.hindrances.PATIENCE_SECONDS", 0.2)
    file = Path(environ["HOME"], ".codex/config.toml")
    file.write_text(file.read_text().replace("stream_max_retries = 0", "stream_max_retries = 99"))
    with pytest.raises(PausedError, match="Reconnecting") as raised:
        await work(Failure(503, "error", "Down"))
    assert raised.value.hindrance is Hindrance.OUTAGE
    assert raised.value.lost_seconds >= 0.2


@pytest.mark.long
@quick
async def test_a_model_that_does_not_exist_ends_the_run(work):
    with pytest.raises(ExecutorError, match=r"before its model answered.*model"):
        await work(Failure(404, "not_found_error", "no such model"))


@pytest.mark.long
@quick
async def test_a_loop_is_stopped(work):
    remark = await work(*["cat missing"] * 3, "sleep 600")
    assert re.match("it was stopped for looping: the same error 3 times.*cat missing", remark)


@pytest.mark.long
async def test_a_subagents_calls_are_charged_once(work, host, caller):
    subagent = {"description": "Fix", "prompt": "Fix it", "run_in_background": False}
    assert await work(("Agent", subagent), FIX) == ""
    calls, made = await rows(caller()), len(host.requests)
    assert made >= 4
    assert sum(row.output_tokens for row in calls) == made * OUTPUT
    assert sum(row.cache_read_tokens for row in calls) == made * CACHED


@pytest.mark.long
@quick
async def test_cancelling_keeps_the_work_and_its_charge(work, clone, caller, reports):
    working = asyncio.create_task(work(FIX, "sleep 600"))
    await eventually(lambda: "sleep 600" in str(reports))
    working.cancel()
    await asyncio.wait([working])
    assert working.cancelled()
    assert is_fixed(clone)
    assert [row.input_tokens for row in await rows(caller())] == [FRESH] * 2


@pytest.mark.long
async def test_a_program_in_the_home_folder_with_its_own_settings(work, environ, host, clone):
    user = Path(environ["HOME"])
    real = (PROGRAMS / "claude").resolve()
    settings = {
        "model": "claude-haiku-4-5",
        "env": {"ANTHROPIC_API_KEY": environ.pop("ANTHROPIC_API_KEY")},
    }
    files = {".claude/settings.json": json.dumps(settings), ".claude/CLAUDE.md": "Mind the gap"}
    write_files(user, files | {".local/share/claude/1": f'#!/bin/sh\nexec "{real}" "$@"\n'})
    (user / ".local/share/claude/1").chmod(0o755)
    (user / ".local/bin").mkdir()
    (user / ".local/bin/claude").symlink_to(user / ".local/share/claude/1")
    environ["PATH"] = f"{user}/.local/bin:{os.defpath}"
    assert await work(FIX, model="") == ""
    assert is_fixed(clone)
    assert host.requests[0].body["model"].startswith("claude-haiku-4-5")
    assert "Mind the gap" in json.dumps(host.requests[0].body)


@pytest.mark.long
async def test_a_renewed_login_gets_back_to_the_user(work, login, host, records):
    copy = "$CLAUDE_CONFIG_DIR/.credentials.json"
    await work(f"sed -i s/first-/second-/g {copy}; cat {copy}")
    assert host.requests[0].api_key == "first-access"
    assert json.loads(login.read_text())["claudeAiOauth"]["refreshToken"] == "second-refresh"
    assert login.stat().st_mode & 0o077 == 0
    assert not re.search("-access|-refresh", (records / "attempt-1.log").read_text())


@pytest.mark.long
@pytest.mark.parametrize("name", ["codex"])
async def test_codex_renews_the_users_own_login(work, host, environ, home, records):
    file = Path(environ["HOME"], ".codex/auth.json")
    tokens = {"id_token": token(2**32), "access_token": token(1), "refresh_token": "first-refresh"}
    tokens["account_id"] = "account"
    file.write_text(json.dumps({"tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"}))
    settings = file.with_name("config.toml")
    text = settings.read_text().replace('env_key = "CODEX_API_KEY"', "requires_openai_auth = true")
    renewed = {"access_token": token(2**32), "refresh_token": "second-refresh"}
    with HostMock(lambda _: renewed) as issuer:
        issuer.paths = ["/token"]
        settings.write_text(f'chatgpt_base_url = "{issuer.url}"\n{text}')
        write_files(home, {"policy.toml": 'variables = ["CODEX_REFRESH_TOKEN_URL_OVERRIDE"]'})
        environ["CODEX_REFRESH_TOKEN_URL_OVERRIDE"] = f"{issuer.url}/token"
        del environ["CODEX_API_KEY"]
        assert await work() == ""
    assert host.requests[-1].api_key == renewed["access_token"]
    assert json.loads(file.read_text())["tokens"]["refresh_token"] == "second-refresh"


@each
async def test_what_is_said_of_it(work, name, caller):
    about = (await open_executor(caller(), name=name, command="", model=MODELS[name])).about
    assert re.fullmatch(rf"[\w -]+ \d+\.\d+\.\d+ \(.*/{name}\)", about.program)
    enforcement = ENFORCEMENT_REPORTED if name == "mini" else ENFORCEMENT_RESERVED
    assert (about.model, about.enforcement) == (MODELS[name], enforcement)
    assert "_API_KEY" in about.login
    assert KEY not in str(about)


@each
async def test_a_missing_program(name, caller, environ, tmp_path):
    environ["PATH"] = str(tmp_path)
    with pytest.raises(PreconditionError, match=f"no `{name}` on your PATH; run `.* install "):
        await open_executor(caller(), name=name, command="", model="")


@pytest.mark.parametrize(
    ("name", "remedy"),
    [("claude", "claude auth login"), ("codex", "codex login"), ("mini", "give --model")],
)
async def test_a_program_that_is_not_set_up(work, name, caller, environ, remedy):
    environ.pop("ANTHROPIC_API_KEY", None)
    environ.pop("CODEX_API_KEY", None)
    write_files(environ["HOME"], {".codex/config.toml": ""})
    with pytest.raises(PreconditionError, match=remedy):
        await open_executor(caller(), name=name, command="", model="")
