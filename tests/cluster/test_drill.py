import pytest

from tests.cluster.drill import Drill
from tests.postgres import postgres_server


@pytest.mark.long
async def test_nothing_is_lost_to_kills_or_a_crash_of_the_database(tmp_path, environ):
    with postgres_server(fsync=True) as postgres:
        drill = Drill(1, postgres, longest_pause=2, workers=1)
        await drill.run(tmp_path, environ, kills=3)
    assert drill.faults == {"server": 1, "daemon": 1, "worker": 1, "crash": 1}


@pytest.mark.long
async def test_nothing_is_lost_to_kills_in_one_data_folder(tmp_path, environ):
    drill = Drill(1, None, longest_pause=2, workers=1)
    await drill.run(tmp_path, environ, kills=3)
    assert drill.faults == {"server": 1, "daemon": 1, "worker": 1}
