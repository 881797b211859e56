"""Something for every page to show. `mark` goes into each text that a user or a model supplies."""

import re
import shlex
from collections import Counter
from datetime import UTC, datetime

from google.protobuf.timestamp_pb2 import Timestamp

from ferrum.api.evals.v1.evals_pb2 import OUTCOME_FAILED, OUTCOME_VERIFIED, Attempt
from ferrum.api.experiments.v1 import experiments_pb2 as experiments
from ferrum.api.metering.v1.metering_pb2 import PERIOD_DAY, UNIT_USD, Labels
from ferrum.api.persona.v1.persona_pb2 import KIND_SKILL
from ferrum.api.team.v1.workflow_pb2 import KIND_DOCUMENT
from ferrum.client import from_json
from ferrum.engines.repository import repository_keys
from ferrum.services.experiments.store import Store
from tests.services.learning.episodes import NO_MODULE, dream, log_wrong_command
from tests.services.team.support import APPROVED, FIXED, at_the_desk, change, plan, work
from tests.support import write_files

_MOST_ALIKE = 2
"""Of the pages of jobs, of episodes, and of those that differ only in a query's values."""


async def furnish(ferrum, workers, settings, mark=""):
    await _teams(ferrum, workers, mark)
    await _run(ferrum, mark)
    await _knowledge(ferrum, mark)
    await _figures(ferrum, settings, mark)


async def _teams(ferrum, workers, mark):
    def team(**setup):
        return at_the_desk(everyone={"mailbox": "workers"}, **setup)

    steps = plan("sum", "notes", ("guide", "sum", "notes"))
    titles = ("Mend the sum", "Note the change", "Add it to the guide")
    for step, title in zip(steps["steps"], titles, strict=True):
        step |= {"title": title + mark, "details": f"Keep it small.{mark}"}
    changes = {
        "sum": change("calc.py", FIXED) | {"summary": f"It adds now.{mark}"},
        "notes": change("CHANGES.md", f"`add` no longer subtracts.{mark}\n"),
        "guide": change("GUIDE.md", "Call `add(2, 3)` to get 5.\n"),
    }
    workers.replies |= {
        "plan_request": steps,
        "task_request": lambda r: (
            changes[r["task"].rpartition(".")[2]] if r["base"] else f"Text.{mark}"
        ),
        "review_request": APPROVED | {"summary": f"It does what is asked.{mark}"},
    }
    await work(ferrum, f"Make add return the sum{mark}\n\nIt subtracts.{mark}", setup=team())
    await work(ferrum, f"Migrate billing{mark}", setup=team(approve_plan=True))
    await work(
        ferrum, f"Compare two queues{mark}", kind=KIND_DOCUMENT, setup=team(shape="approval_gate")
    )
    workers.replies["plan_request"] = {"steps": f"none{mark}"}
    await work(ferrum, f"Explain the tides{mark}", setup=team())


async def _run(ferrum, mark):
    tasks = f"- [ ] Fix `add`{mark}\n  id: add\n  test: tests/test_calc.py\n"
    write_files(
        ferrum.context.roots[0],
        {"TASKS.md": tasks + f"- [ ] Add `triple`{mark}\n  after: add\n  test: tests/none.py\n"},
    )
    command = f"echo {shlex.quote(mark)}; sed -i 's/a - b/a + b/' calc.py"
    started = await ferrum.agent.start_run(agent_command=command, attempts=1)
    async for _ in ferrum.agent.watch_run(run_id=started.run_id):
        pass


async def _knowledge(ferrum, mark):
    for task in ("Fix the cart", "Add coupons"):
        await log_wrong_command(ferrum, task + mark, NO_MODULE + re.sub("[<>]", "", mark))
    await dream(ferrum)
    await ferrum.memory.store_memory(text=f"Invoices are in cents.{mark}")
    write_files(ferrum.context.roots[0], {"invoices.txt": f"Invoices go out on Mondays.{mark}"})
    async for _ in ferrum.knowledge.add_source(path="invoices.txt"):
        pass
    skill = {"kind": KIND_SKILL, "name": "release", "description": f"Cutting a release{mark}"}
    for text in ("Tag the commit.", f"Run the tests.\nTag the commit.{mark}"):
        await ferrum.persona.set_asset(**skill, text=text)
    await ferrum.persona.propose(
        **skill,
        text=f"Run the tests.\nSign the tag.{mark}",
        reason=f"A tag went out unsigned.{mark}",
    )


async def _figures(ferrum, settings, mark):
    await ferrum.metering.set_budget(labels=Labels(), period=PERIOD_DAY, unit=UNIT_USD, limit="15")
    for model, agent, tokens in (
        ("claude-sonnet-4-6", "planner", 310),
        ("claude-haiku-4-5", f"reviewer{mark}", 920),
    ):
        await ferrum.metering.record_usage(
            provider="anthropic",
            model=model,
            agent=agent,
            input_tokens=tokens * 1000,
            output_tokens=tokens * 90,
        )
    (now := Timestamp()).FromDatetime(datetime.now(UTC))
    solved = [number * 37 % 60 < 12 + number * 0.7 for number in range(60)]
    rows = [
        Attempt(
            id=f"a{n}",
            run=f"r{n}",
            task="t",
            attempt=1,
            reward=won,
            occurred_at=now,
            outcome=OUTCOME_VERIFIED if won else OUTCOME_FAILED,
        )
        for n, won in enumerate(solved)
    ]
    await ferrum.evals.record_attempts(attempts=rows)
    matrix = {"baseline": [0.1, 0.2], "rows": [{"scores": [0.8, 0.2]}, {"scores": [0.7, 0.9]}]}
    sides = {"a": {"solved": 3}, "b": {"solved": 16}, "pairs": 20, "difference": 0.65}
    result = sides | {
        "verdict": "better",
        "summary": "b is better.",
        "flipped": [{"task": f"t{mark}"}],
    }
    fields = {
        "id": "experiment-1",
        "design": "continual",
        "status": "finished",
        "suite": f"house{mark}",
    }
    fields |= {
        "domains": [f"billing{mark}", "search"],
        "matrix": matrix,
        "transfer": {"accuracy": 0.8},
    }
    state = from_json(
        fields | {"comparisons": [{"a": f"none{mark}", "b": "lessons", "result": result}]},
        experiments.Experiment,
    )
    state.started_at.CopyFrom(now)
    key, *_ = await repository_keys(ferrum.context.roots[0], ferrum.context)
    await (store := Store(settings)).add(state, experiments.StartExperimentRequest(), key, "local")
    store.close()


async def crawl(page):
    """Visits the pages that links lead to, and gives the path of each while it is shown."""
    seen, left = set(), ["/console", "/console/search?q=invoices"]
    alike = Counter()
    while left:
        if (path := left.pop(0)) in seen:
            continue
        seen.add(path)
        kind = re.sub(r"(?<=/jobs/).*|(?<=/episodes/).*|(?<==)[^&]*", "", path)
        alike[kind] += 1
        if alike[kind] > _MOST_ALIKE:
            continue
        assert (await page.goto(path)).status == 200, (path, await page.inner_text("main"))
        yield path
        left += await page.eval_on_selector_all(
            "a[href^='/']", "all => all.map(a => a.getAttribute('href'))"
        )
