"""`ferrum init`."""

import os
import shlex
from dataclasses import asdict, dataclass, field
from pathlib import Path

import click

from ferrum.api.coding.v1 import testing_pb2 as pb
from ferrum.cli.common.json_output import print_json
from ferrum.cli.common.options import json_option
from ferrum.cli.common.output import say
from ferrum.cli.common.progress import ProgressLine
from ferrum.cli.common.session import Session, cancel_on_signals, with_session
from ferrum.client import Ferrum, PreconditionError, to_json
from ferrum.client.context import existing_folder
from ferrum.core.settings import FILE_NAME
from ferrum.engines.git import Git
from ferrum.engines.ignoring import repository_top
from ferrum.services.agent.task_list import is_task_list
from ferrum.services.coding.testing.suggestions import suggested_settings

_SHOWN_FAILURES = 3
_SHOWN_OUTPUT = 10
_STARTER_TASKS = """\
# Tasks

`ferrum run` works each open box in this file. Write yours below the example, outside its fence.
The indented lines are optional.

```markdown
- [ ] Accept ISO week dates in parse_date
  test: tests/test_dates.py
  files: src/dates.py
  budget: 0.50
```
"""


@dataclass
class _Outcome:
    repository: str
    ready: bool = False
    """Whether a change can be verified: tests ran, and at least one passed."""
    tests: dict[str, object] = field(default_factory=dict)
    written: list[str] = field(default_factory=list)
    next: list[str] = field(default_factory=list)


@click.command("init")
@click.argument("folder", default=".", metavar="[DIR]")
@json_option
@with_session
async def command(session: Session, folder: str, as_json: bool) -> int:
    """Find a repository's test command, try it in the sandbox, and say what to do next.

    It writes ferrum.toml if something needs setting, and a starter TASKS.md. A file that is there
    is never changed.

    Exits 0 if a test passed, and 1 if none did.
    """
    top = _repository(existing_folder(folder))
    context, outcome = session.context([top]), _Outcome(os.fsencode(top).decode(errors="replace"))
    cancel_on_signals()
    git = await Git.open(top, context)
    if not await git.succeeds("rev-parse", "--verify", "--quiet", "HEAD"):
        outcome.next.append("Make a first commit: Ferrum compares every change with one.")
    settings = suggested_settings(top)
    if settings and _create(top / FILE_NAME, settings):
        outcome.written.append(FILE_NAME)
        outcome.next.append(f"Commit {FILE_NAME}: tasks and baselines use the committed one.")
    if not any(map(is_task_list, os.listdir(top))) and _create(top / "TASKS.md", _STARTER_TASKS):
        outcome.written.append("TASKS.md")
    async with session.host() as host:
        try:
            with ProgressLine("running the tests in the sandbox"):
                run = await Ferrum(host, context).coding.run_tests()
        except PreconditionError as error:
            run = pb.RunTestsResponse(status=pb.TEST_STATUS_ERROR, message=str(error))
    outcome.tests = to_json(run)
    outcome.ready = run.passed > 0 and run.status in (pb.TEST_STATUS_PASSED, pb.TEST_STATUS_FAILED)
    outcome.next += _advice(run, outcome.ready)
    if as_json:
        print_json(asdict(outcome))
    else:
        say(_lines(outcome, run))
    return 0 if outcome.ready else 1


def _repository(here: Path) -> Path:
    if top := repository_top(here):
        return top
    raise PreconditionError(f"{here} is not in a git repository; run `git init` and commit first")


def _create(file: Path, text: str) -> bool:
    """Nothing that is there is written over or through, not even a broken link."""
    try:
        with open(file, "x", encoding="utf-8") as new:
            new.write(text)
    except FileExistsError:
        return False
    except OSError as error:
        raise PreconditionError(f"{file} can't be written: {error.strerror}") from error
    return True


def _advice(run: pb.RunTestsResponse, ready: bool) -> list[str]:
    if ready:
        return [
            "Check a change, whoever made it: ferrum verify",
            "Add a task to TASKS.md, and see the plan: ferrum run --dry-run",
        ]
    if run.status == pb.TEST_STATUS_NO_TESTS:
        return [
            f"Add a test, or set test_command in {FILE_NAME}; with none, nothing can be verified.",
            "Or let an agent write the first: add a task to TASKS.md, then ferrum run --dry-run",
        ]
    return [
        "Mend that, and run ferrum init again.",
        "The sandbox has your .venv and node_modules; `ferrum allow` grants it more.",
    ]


def _lines(outcome: _Outcome, run: pb.RunTestsResponse) -> list[str]:
    if run.status == pb.TEST_STATUS_NO_TESTS:
        lines = [f"No tests: {run.message}."]
    else:
        lines = [f"Command: {shlex.join(run.command)}"] if run.command else []
        took = f", in {run.seconds:.1f} s" if outcome.ready else ""
        lines.append(f"Tests: {run.message}{took}")
    lines += [f"  {test.id}: {test.message}" for test in run.results[:_SHOWN_FAILURES]]
    if run.status == pb.TEST_STATUS_ERROR:
        lines += [f"  {line}" for line in run.output.splitlines()[-_SHOWN_OUTPUT:]]
    lines += [f"Wrote {name}" for name in outcome.written]
    return [*lines, "", "Next:", *(f"  {step}" for step in outcome.next)]
