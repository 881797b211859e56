from dataclasses import replace

from ferrum.api.coding.v1.testing_pb2 import RunTestsResponse
from ferrum.services.agent.verify.baselines import Baselines


def test_a_baseline_serves_only_the_caller_who_can_replay_it(settings, workspace, context):
    run = RunTestsResponse(results=[{"id": "test_a.py::test_a"}])
    Baselines(settings, workspace, context).put("tree", run)
    assert Baselines(settings, workspace, context).get("tree") == run
    assert Baselines(settings, workspace, replace(context, principal="token:a")).get("tree") is None
