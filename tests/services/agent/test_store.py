from contextlib import closing

from ferrum.api.agent.v1 import agent_pb2 as pb
from ferrum.services.agent.store import Owner, RunStore, StoredRun, Terms


async def test_all_of_a_task_is_stored_but_what_is_live_or_in_the_ledger(stored_settings):
    task = pb.Task(
        **dict.fromkeys(("id", "title", "branch", "commit", "reason", "episode_id"), "a"),
        **{name: ["b", "c"] for name in ("tests", "job_ids", "lessons")},
        status=pb.TASK_STATUS_VERIFIED,
        attempts=2,
        seconds=1.5,
        findings=[{"message": "d"}],
    )
    unset = set(pb.Task.DESCRIPTOR.fields) - {field for field, _ in task.ListFields()}
    assert {field.name for field in unset} == {"activity", "spent"}
    run = pb.Run(id="run-1", status=pb.RUN_STATUS_RUNNING, tasks=[pb.Task(id="a")], executor={})
    terms = Terms(pb.StartRunRequest(), None, "", "")
    with closing(RunStore(stored_settings)) as store:
        await store.add(StoredRun(run, Owner("local", "", ""), terms, {"a": ""}))
        await store.save_task(run.id, task)
        (stored,) = await store.find()
    assert stored.run.tasks == [task]
