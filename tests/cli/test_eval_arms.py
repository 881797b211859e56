import inspect

import pytest

from ferrum.api.experiments.v1 import experiments_pb2 as pb
from ferrum.cli.eval.experiments import compare


@pytest.mark.parametrize(("both", "name"), [("memory", "memory"), ("agent=claude", "no-memory")])
async def test_what_both_set_ups_are_given_reaches_both(workspace, both, name):
    default = next(option.default for option in compare.params if option.name == "a")
    build = inspect.unwrap(compare.callback)

    request = await build(workspace, "conventions", default, "agent=codex", both, None, None)

    assert request.a.lessons == request.b.lessons == pb.LESSONS_FITTING * (both == "memory")
    assert request.a.name == name
