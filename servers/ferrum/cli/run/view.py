"""A run on the terminal: progress on standard error, and the final table on standard output."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from typing import Self

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.cli.common.formats import dollars
from ferrum.client import to_json

_COLOURS = {
    "verified": "green",
    "suspect": "yellow",
    "failed": "red",
    "blocked": "magenta",
    "pending": "",
}
_REPEAT_SECONDS = 10
_OUT_OF_BUDGET = re.compile(r"the budget of |by .* count the budget is spent")


class RunView:
    """A spinner on a terminal, and plain lines in a log."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, soft_wrap=True)
        self._spinner = self._console.status("starting")
        self._said: set[str] = set()
        self._stages: dict[str, tuple[str, float]] = {}

    def __enter__(self) -> Self:
        self._spinner.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._spinner.stop()

    def show(self, run: pb.Run) -> None:
        for note in run.notes:
            self._say_once(_plain(note))
        doing = {}
        for number, task in enumerate(run.tasks, start=1):
            heading = f"[{number}/{len(run.tasks)}] {task.id}: "
            if task.status == pb.TASK_STATUS_RUNNING:
                doing[heading] = task.activity
            elif task.status != pb.TASK_STATUS_PENDING and not run.error:
                self._say_once(_plain(heading) + _status(task))
        self._show_activities(doing or {"": run.activity})

    def print_table(self, run: pb.Run) -> None:
        table = Table(
            Column("Status", no_wrap=True),
            Column("Tries", justify="right", no_wrap=True),
            Column("Time", justify="right", no_wrap=True),
            Column("Cost", justify="right", no_wrap=True),
            Column("Task", overflow="fold"),
            box=box.SIMPLE_HEAD,
            pad_edge=False,
            show_edge=False,
        )
        for number, task in enumerate(run.tasks, start=1):
            lines = [
                _plain(f"T{number}. {task.title}"),
                Text(task.branch or task.id, style="bold"),
                _plain(task.reason),
            ]
            lines[-1].stylize("dim")
            about = Text("\n").join(filter(None, lines))
            table.add_row(
                _status(task), str(task.attempts), f"{task.seconds:.0f} s", _cost(task.spent), about
            )
        console = Console()
        if not console.is_terminal:
            console.width = 120
        console.print("", table, "")
        counts = Counter(_status(task).plain for task in run.tasks)
        console.print(Text(", ".join(f"{counts[s]} {s}" for s in _COLOURS if counts[s]) + "."))
        for hint in _hints(run):
            console.print(Text(hint), soft_wrap=True)

    def _show_activities(self, doing: dict[str, str]) -> None:
        if self._console.is_terminal:
            self._spinner.update(Text("\n  ").join(_plain("".join(item)) for item in doing.items()))
            return
        for heading, activity in doing.items():
            # A download reports many times a second, with only its percentage changing.
            stage, now = re.sub(r"\d+%", "%", activity), time.monotonic()
            last, then = self._stages.get(heading, ("", 0))
            if activity and (stage != last or (stage != activity and now - then > _REPEAT_SECONDS)):
                self._stages[heading] = stage, now
                self._console.print(_plain(heading + activity))

    def _say_once(self, line: Text) -> None:
        if line.plain not in self._said:
            self._said.add(line.plain)
            self._console.print(line)


def _cost(spent: pb.Spending) -> str:
    if spent.unpriced_calls:
        return f"{spent.tokens:,} tokens"
    return dollars(spent.cost) if spent.tokens else ""


def _hints(run: pb.Run) -> Iterator[str]:
    if run.status == pb.RUN_STATUS_PLANNED:
        yield "This was a dry run: nothing was begun."
        return
    if run.status != pb.RUN_STATUS_FINISHED:
        mended = ", once the error is mended" if run.status == pb.RUN_STATUS_FAILED else ""
        yield f"To go on{mended}: ferrum run --resume"
    if run.status == pb.RUN_STATUS_PAUSED:
        yield (
            "If one of its own caps was reached, add a higher --budget or a later --until. "
            "A wider budget is raised with `ferrum budget set`."
        )
    if run.status == pb.RUN_STATUS_FINISHED and any(map(_is_out_of_budget, run.tasks)):
        yield (
            "The run has finished, so it can't be resumed. To try again what ran out of budget, "
            "start a new one with a higher --task-budget, or `budget:` in TASKS.md."
        )
    if id := next((task.id for task in run.tasks if task.branch), None):
        yield f"Next: ferrum report, ferrum diff {id}, ferrum merge"
    if run.plan_id:
        yield f"To see the run's record: ferrum graph show {run.plan_id}"


def _is_out_of_budget(task: pb.Task) -> bool:
    return task.status == pb.TASK_STATUS_BLOCKED and bool(_OUT_OF_BUDGET.match(task.reason))


def _status(task: pb.Task) -> Text:
    name = to_json(task)["status"]
    return Text(name, style=_COLOURS.get(name, ""))


def _plain(text: str) -> Text:
    """Text from a task or a test, which is neither markup nor an order to the terminal."""
    return Text(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text))
