"""Which tests a task's text stands for."""

import pytest

from ferrum.api.coding.v1 import testing_pb2 as testing
from ferrum.services.agent.mentions import mentioned_tests
from ferrum.services.agent.task_list import Task
from ferrum.services.agent.verify.outcomes import Outcomes
from tests.services.agent.samples import PROJECT

FAILING = testing.TestResult(id="tests/test_add.py::test_add", outcome="TEST_OUTCOME_FAILED")
BASELINE = Outcomes(testing.RunTestsResponse(results=[FAILING]))


def found_for(text):
    return mentioned_tests(Task(id="a", title=text), PROJECT, BASELINE)


@pytest.mark.parametrize(
    "text",
    ["Fix add", "Mend `add`", "See tests/test_add.py", "Get test_add going", "Make the tests pass"],
)
def test_a_bare_task_finds_the_failing_test_that_it_is_about(text):
    assert BASELINE.failures(found_for(text) or ["nothing"]) == [FAILING]


@pytest.mark.parametrize(
    "text", ["Let `add` take a third number", "Fix `add`, and add a case to tests/test_add.py"]
)
def test_a_new_feature_or_a_call_for_a_test_isnt_met_by_an_old_failure(text):
    assert found_for(text) == []
