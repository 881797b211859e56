"""The options of `ferrum run`, and the request that they make."""

import re
import time
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from functools import wraps
from pathlib import Path
from typing import Any

import click

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.api.metering.v1.metering_pb2 import PERIOD_TOTAL, UNIT_USD
from ferrum.cli.memory_options import TEXT
from ferrum.cli.usage_options import terms_of
from ferrum.client import InvalidArgumentError

BUILT_IN = ("", "builtin", "loop", "steps")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = re.compile(
    r"([0-9]*\.?[0-9]+) ?(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?|rs?)?|d(?:ays?)?) ?"
)
_TIMES_OF_DAY = ("%H:%M", "%H:%M:%S", "%I%p", "%I:%M%p")
_MOST_TOKENS = 10**15

_OPTIONS = (
    click.option(
        "--agent",
        type=TEXT,
        metavar="NAME",
        help="claude, codex or mini, with your login; or the built-in agent, as loop or steps.  "
        "[default: builtin, which chooses by the model]",
    ),
    click.option(
        "--agent-command",
        type=TEXT,
        metavar="CMD",
        help="Any agent: a shell command, run in the task's clone with the task on standard input.",
    ),
    click.option(
        "--model",
        type=TEXT,
        metavar="NAME",
        help="For the built-in agent a Hugging Face id, a model's folder, a .gguf file or "
        "claude-* [default: FERRUM_MODEL, else HuggingFaceTB/SmolLM3-3B]. For another agent, a "
        "name that it knows.",
    ),
    click.option(
        "--budget",
        type=TEXT,
        multiple=True,
        metavar="USD",
        help="For the whole run: dollars, or tokens as in 2Mtokens. Repeat it for both.",
    ),
    click.option(
        "--until", metavar="TIME", help="When the run must end: 07:00, 7am, 90m or a date and time."
    ),
    click.option("--task-budget", type=TEXT, multiple=True, metavar="USD", help="For each task."),
    click.option("--task-time", metavar="SPAN", help="For each task's attempts.  [default: 1h]"),
    click.option("--attempts", type=click.IntRange(1, 20), help="For each task.  [default: 3]"),
    click.option("--parallel", type=click.IntRange(1, 16), help="Tasks at once.  [default: 1]"),
    click.option("--dry-run", is_flag=True, help="Only show what would be done, and by what."),
    click.option("--resume", is_flag=True, help="Go on with the latest run, with any new caps."),
    click.option("--run", type=TEXT, metavar="ID", help="Resume this run instead."),
    click.option("--retry", is_flag=True, help="Try again what used up its attempts earlier."),
    click.option("--no-lessons", is_flag=True, help="Give the tasks no lessons."),
    click.option(
        "--dream",
        type=click.Choice(["off", "quick", "full"], case_sensitive=False),
        help="Learn from the run: not at all, with no model, or with one.  [default: quick]",
    ),
)


def request_options(work: Callable[..., None]) -> Callable[..., None]:
    """Gives the command one argument, `request`."""

    @wraps(work)
    def command(
        *,
        budget: Sequence[str],
        until: str | None,
        task_budget: Sequence[str],
        task_time: str | None,
        resume: bool,
        run: str | None,
        dream: str | None,
        no_lessons: bool,
        **arguments: Any,
    ) -> None:
        plain = ("agent", "agent_command", "model", "attempts", "parallel", "dry_run", "retry")
        given = {name: arguments.pop(name) for name in plain}
        # `--agent-command "$UNSET"` would otherwise download a model.
        for name in (name for name, value in given.items() if value == ""):
            raise click.UsageError(f"--{name.replace('_', '-')} is empty")
        try:
            caps = caps_of(budget, 0 if until is None else seconds_until(until, time.time()))
            task_caps = caps_of(task_budget, 0 if task_time is None else span(task_time))
        except InvalidArgumentError as error:
            raise click.UsageError(str(error)) from None
        which = run or "latest" * resume
        request = pb.StartRunRequest(caps=caps, task_caps=task_caps, resume=which, **given)
        request.dream = pb.Dreaming.Value(f"DREAMING_{(dream or 'unspecified').upper()}")
        request.no_lessons = no_lessons
        work(request=request, **arguments)

    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def seconds_until(text: str, now: float) -> float:
    """A time of day is its next occurrence, in local time."""
    if not _SPAN.sub("", text.strip().lower()):
        return span(text)
    if not (end := _time_of_day(text, now)):
        try:
            end = datetime.fromisoformat(text.strip().upper())
        except ValueError:
            raise InvalidArgumentError(
                f"{text!r} is no time; use 07:00, 7am, 90m, 1h30m or 2026-12-24T07:00"
            ) from None
    # By timestamps, so that a night in which the clocks change has its true length.
    if (seconds := end.timestamp() - now) <= 0:
        raise InvalidArgumentError(f"{text} has passed")
    return seconds


def _time_of_day(text: str, now: float) -> datetime | None:
    for form in _TIMES_OF_DAY:
        try:
            hour, minute, second = time.strptime(text.replace(" ", ""), form)[3:6]
        except ValueError:
            continue
        today = datetime(*time.localtime(now)[:3], hour, minute, second)  # noqa: DTZ001
        return today + timedelta(days=today.timestamp() <= now)
    return None


def span(text: str) -> float:
    words = text.strip().lower()
    seconds = sum(float(number) * _SECONDS[unit[0]] for number, unit in _SPAN.findall(words))
    if not seconds or _SPAN.sub("", words):
        raise InvalidArgumentError(f"{text!r} is no length of time; use 45s, 20m or 1h30m")
    return seconds


def caps_of(budgets: Sequence[str], seconds: float) -> pb.Caps:
    caps = pb.Caps(seconds=seconds)
    for text in budgets:
        terms = terms_of(text)
        if terms["period"] != PERIOD_TOTAL:
            raise InvalidArgumentError(
                f"a run's budget has no period; use `ferrum budget set {text}`"
            )
        if terms["unit"] == UNIT_USD:
            caps.usd = terms["limit"]
        elif 1 <= (tokens := int(Decimal(terms["limit"]))) <= _MOST_TOKENS:
            caps.tokens = tokens
        else:
            raise InvalidArgumentError(f"{text!r} must be from 1 to {_MOST_TOKENS:,} tokens")
    return caps


def model_name(name: str) -> str:
    """The daemon has another working folder, so a local model goes by its absolute path."""
    path = Path(name).expanduser()
    return str(path.resolve()) if name and path.exists() else name
