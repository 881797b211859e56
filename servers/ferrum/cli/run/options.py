"""The options of `ferrum run`, and the request that they make."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import click

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.cli.common.budgets import caps_of
from ferrum.cli.common.options import refuse_empty, stacked
from ferrum.cli.common.parameters import SPAN, TEXT, UNTIL
from ferrum.client import InvalidArgumentError

_options = stacked(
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
        "--until", type=UNTIL, help="When the run must end: 07:00, 7am, 90m or a date and time."
    ),
    click.option("--task-budget", type=TEXT, multiple=True, metavar="USD", help="For each task."),
    click.option("--task-time", type=SPAN, help="For each task's attempts.  [default: 1h]"),
    click.option(
        "--attempts", type=click.IntRange(1, 20), metavar="N", help="For each task.  [default: 3]"
    ),
    click.option(
        "--parallel", type=click.IntRange(1, 16), metavar="N", help="Tasks at once.  [default: 1]"
    ),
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
        until: float | None,
        task_budget: Sequence[str],
        task_time: float | None,
        resume: bool,
        run: str | None,
        dream: str | None,
        no_lessons: bool,
        **arguments: Any,
    ) -> None:
        plain = ("agent", "agent_command", "model", "attempts", "parallel", "dry_run", "retry")
        given = {name: arguments.pop(name) for name in plain}
        refuse_empty(given)  # `--agent-command "$UNSET"` would otherwise download a model
        try:
            caps, task_caps = caps_of(budget, until), caps_of(task_budget, task_time)
        except InvalidArgumentError as error:
            raise click.UsageError(str(error)) from None
        which = run or ("latest" if resume else "")
        request = pb.StartRunRequest(caps=caps, task_caps=task_caps, resume=which, **given)
        request.dream = pb.Dreaming.Value(f"DREAMING_{(dream or 'unspecified').upper()}")
        request.no_lessons = no_lessons
        work(request=request, **arguments)

    return _options(command)
