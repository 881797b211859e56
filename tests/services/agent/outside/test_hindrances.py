from datetime import datetime, timedelta

import pytest

from ferrum.services.agent.executors.outside.agent import Trouble
from ferrum.services.agent.executors.outside.hindrances import Troubles
from ferrum.services.agent.executors.protocol import Hindrance


def after(*troubles):
    seen = Troubles("agent")
    for trouble in troubles:
        seen.see(trouble)
    return seen


@pytest.mark.parametrize(
    ("message", "status", "hindrance", "seconds"),
    [
        ("You've hit your usage limit. Try again later.", None, Hindrance.RATE_LIMIT, None),
        ("Usage limit. Try again in 1 day 2 hours 3 minutes.", None, Hindrance.RATE_LIMIT, 93780),
        ("Rate limit reached. Try again in 1m30.5s. See billing", 429, Hindrance.RATE_LIMIT, 90.5),
        ("RateLimitError: You exceeded your current quota", 429, Hindrance.LOGIN, None),
        ("Credit balance is too low", 400, Hindrance.LOGIN, None),
        ("Not logged in · Please run /login", None, Hindrance.LOGIN, None),
        ("Your refresh token has expired", None, Hindrance.LOGIN, None),
        ("InternalServerError: The api_key client option must be set", 500, Hindrance.LOGIN, None),
        ("unexpected status 502 Bad Gateway", None, Hindrance.OUTAGE, None),
        ("API Error: Unable to connect to API", None, Hindrance.OUTAGE, None),
    ],
)
def test_what_an_agent_says_of_its_host(message, status, hindrance, seconds):
    pause = after(Trouble(message, status)).pause
    assert (pause.hindrance, pause.seconds) == (hindrance, seconds)


@pytest.mark.parametrize(
    "message", ["Prompt is too long", "unexpected status 400: `timeout` is no parameter"]
)
def test_the_agents_own_fault_is_no_pause(message):
    assert after(Trouble("overloaded", 529), Trouble(message)).pause is None


def test_a_reset_at_a_time_of_day():
    then = datetime.now().astimezone() + timedelta(hours=13)
    pause = after(Trouble(f"usage limit. Try again at {then:%I:%M %p}.")).pause
    assert pause.seconds == pytest.approx(13 * 3600, abs=120)


def test_an_agent_may_retry_until_it_is_no_use():
    refused = Trouble("no", 401)
    assert not after(refused, refused).is_lasting
    assert after(refused, refused, refused).is_lasting
    assert not after(*[Trouble("no", 429, 20)] * 5).is_lasting
    assert after(Trouble("no", 429, 600)).is_lasting
