import copy

import pytest

from tests.services.graph.query import tck
from tests.support import require

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def scenarios():
    require(tck.FOLDER.is_dir(), "the TCK in ../shared/data/tck")
    return list(tck.scenarios())


def test_every_scenario_passes_but_the_temporal_ones_which_are_refused_by_name(scenarios):
    failures = list(tck.failures(scenarios))

    assert len(scenarios) > 1000
    assert [(case.name, str(why)) for case, why in failures if not case.temporal] == []
    assert all("() is not supported" in str(why) for _, why in failures)


def test_a_scenario_fails_if_its_query_gives_no_rows(scenarios):
    def emptied(scenario):
        scenario = copy.deepcopy(scenario)
        for step in scenario.steps:
            if step["text"] == "executing query:":
                step["argument"]["docString"]["content"] += " LIMIT 0"
        return scenario

    counting = [emptied(case) for case in scenarios if case.name.startswith("CountingSubgraph")]

    assert {type(why) for _, why in tck.failures(counting)} == {tck.WrongAnswerError}
    assert len(list(tck.failures(counting))) == len(counting)
