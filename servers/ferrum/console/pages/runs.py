"""Runs, and the evidence behind any work: jobs and episodes."""

from contextlib import suppress

from ferrum.api.memory.v1.memory_pb2 import GetEpisodeResponse
from ferrum.api.runner.v1.runner_pb2 import OUTPUT_STREAM_STDERR, OUTPUT_STREAM_STDOUT
from ferrum.client import FerrumError, NotFoundError
from ferrum.console import figures
from ferrum.console.visit import PAGE, Page, Redirect, Visit, or_error, path

_MAX_STEPS, _OUTPUT_PAGE = 200, 100_000


async def listing(visit: Visit) -> Page:
    page = await visit.everywhere.agent.list_runs(
        everywhere=True, limit=PAGE, page_token=visit["page"]
    )
    return Page("runs.html", {"page": page}, live=path("live"))


async def show(visit: Visit) -> Page:
    ferrum = visit.everywhere
    run = (await ferrum.agent.get_run(run_id=visit["id"])).run
    plan = None
    if run.plan_id:
        plan = await or_error(ferrum.graph.get_plan(plan_id=run.plan_id, limit=_MAX_STEPS))
    return Page("run.html", {"run": run, "plan": plan}, live=path("live", run=run.id))


async def stop(visit: Visit) -> Redirect:
    await visit.everywhere.agent.stop_run(run_id=visit["id"])
    return Redirect(path("runs", visit["id"]))


async def task(visit: Visit) -> Page:
    agent = visit.everywhere.agent
    run = (await agent.get_run(run_id=visit["id"])).run
    if not (task := next((one for one in run.tasks if one.id == visit["task"]), None)):
        raise NotFoundError(f"{run.id} has no task {visit['task']!r}")
    try:
        patch = (await agent.get_work(run_id=run.id, task=task.id)).patch
    except NotFoundError:
        patch = b""
    shown = figures.diff(patch, visit.number("from"))
    # Every repository has an L1, and only the episode shows which one this task's lessons are of.
    workspace = None
    if task.lessons and task.episode_id:
        with suppress(FerrumError):
            workspace, _ = await _find_episode(visit, task.episode_id)
    return Page("task.html", {"run": run, "task": task, "diff": shown, "workspace": workspace})


async def job(visit: Visit, replayed: object = None) -> Page:
    runner = visit.everywhere.runner
    id = visit["id"]
    start = visit.number("from")
    record = (await runner.get_record(job_id=id)).record
    streams = {"Output": OUTPUT_STREAM_STDOUT, "Errors": OUTPUT_STREAM_STDERR}
    texts = {
        name: (await runner.get_job_output(job_id=id, stream=s)).text for name, s in streams.items()
    }
    end = start + _OUTPUT_PAGE
    values = {
        "job": record,
        "outputs": {name: text[start:end] for name, text in texts.items()},
        "next": end if any(text[end:] for text in texts.values()) else 0,
        "replayed": replayed,
    }
    return Page("job.html", values)


async def replay(visit: Visit) -> Page:
    return await job(visit, await or_error(visit.everywhere.runner.replay_job(job_id=visit["id"])))


async def episodes(visit: Visit) -> Page:
    page = await visit.ferrum.memory.list_episodes(limit=PAGE, page_token=visit["page"])
    return Page("episodes.html", {"page": page})


async def episode(visit: Visit) -> Page:
    _, found = await _find_episode(visit, visit["id"], visit["page"])
    return Page("episode.html", {"found": found})


async def _find_episode(visit: Visit, id: str, page: str = "") -> tuple[int, GetEpisodeResponse]:
    """With the number of its root. A run doesn't say which it was for, so each is asked."""
    memory, roots = visit.everywhere.memory, visit.everywhere.context.roots
    for root in dict.fromkeys((*visit.ferrum.context.roots, *roots)) or [None]:
        with suppress(NotFoundError):
            found = await memory.get_episode(id=id, page_token=page, workspace=str(root or ""))
            return roots.index(root) if root else 0, found
    raise NotFoundError(f"no repository that is served has an episode {id!r}")
