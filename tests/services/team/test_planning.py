from ferrum.api.team.v1.workflow_pb2 import Step
from ferrum.services.team.stages.planning import folded


def test_a_chain_is_folded_and_a_fork_is_not():
    chain = [Step(key="a", title="A"), Step(key="b", title="B", after=["a"])]
    assert [(one.title, one.details) for one in folded(chain, "Goal")] == [("Goal", "A\nB")]
    fork = [*chain, Step(key="c", title="C", after=["a"])]
    assert folded(fork, "Goal") == fork
